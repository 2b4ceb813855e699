// Random bits from a seed and a position.

using Bits = unsigned long long;

// The `number`th output of the generator SplitMix64, which needs none of those before it.
__device__ inline Bits split_mix(Bits seed, Bits number) {
  Bits z = seed + number * 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}
