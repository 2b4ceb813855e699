"""Random tensors, under the names of `numpy.random.Generator`'s methods. One seed serves every device."""

from minigrad.random._generators import GLOBAL as _GLOBAL
from minigrad.random._generators import Generator, default_rng
from minigrad.random._streams import _generator as _generator
from minigrad.random._streams import _noise as _noise
from minigrad.random._streams import _recording as _recording
from minigrad.random._streams import _replaying as _replaying
from minigrad.random._streams import get_state, manual_seed, set_state

__all__ = [
    "Generator", "beta", "binomial", "bytes", "chisquare", "choice", "default_rng", "dirichlet",
    "exponential", "f", "gamma", "geometric", "get_state", "gumbel", "hypergeometric", "integers", "laplace",
    "logistic", "lognormal", "logseries", "manual_seed", "multinomial", "multivariate_hypergeometric",
    "multivariate_normal", "negative_binomial", "noncentral_chisquare", "noncentral_f", "normal", "pareto",
    "permutation", "permuted", "poisson", "power", "random", "rayleigh", "set_state", "shuffle",
    "standard_cauchy", "standard_exponential", "standard_gamma", "standard_normal", "standard_t",
    "triangular", "uniform", "vonmises", "wald", "weibull", "zipf",
]  # fmt: skip

beta = _GLOBAL.beta
binomial = _GLOBAL.binomial
bytes = _GLOBAL.bytes
chisquare = _GLOBAL.chisquare
choice = _GLOBAL.choice
dirichlet = _GLOBAL.dirichlet
exponential = _GLOBAL.exponential
f = _GLOBAL.f
gamma = _GLOBAL.gamma
geometric = _GLOBAL.geometric
gumbel = _GLOBAL.gumbel
hypergeometric = _GLOBAL.hypergeometric
integers = _GLOBAL.integers
laplace = _GLOBAL.laplace
logistic = _GLOBAL.logistic
lognormal = _GLOBAL.lognormal
logseries = _GLOBAL.logseries
multinomial = _GLOBAL.multinomial
multivariate_hypergeometric = _GLOBAL.multivariate_hypergeometric
multivariate_normal = _GLOBAL.multivariate_normal
negative_binomial = _GLOBAL.negative_binomial
noncentral_chisquare = _GLOBAL.noncentral_chisquare
noncentral_f = _GLOBAL.noncentral_f
normal = _GLOBAL.normal
pareto = _GLOBAL.pareto
permutation = _GLOBAL.permutation
permuted = _GLOBAL.permuted
poisson = _GLOBAL.poisson
power = _GLOBAL.power
random = _GLOBAL.random
rayleigh = _GLOBAL.rayleigh
shuffle = _GLOBAL.shuffle
standard_cauchy = _GLOBAL.standard_cauchy
standard_exponential = _GLOBAL.standard_exponential
standard_gamma = _GLOBAL.standard_gamma
standard_normal = _GLOBAL.standard_normal
standard_t = _GLOBAL.standard_t
triangular = _GLOBAL.triangular
uniform = _GLOBAL.uniform
vonmises = _GLOBAL.vonmises
wald = _GLOBAL.wald
weibull = _GLOBAL.weibull
zipf = _GLOBAL.zipf
