// What each PTX instruction computes from the bits in its registers. Approximate instructions are exact here.
#pragma once
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstring>

#include "instruction.h"

using M = Modifier;
using Wide = __int128;

template <typename To, typename From>
To reinterpret(From x) {
    To y;
    memcpy(&y, &x, sizeof y);
    return y;
}

inline u64 low(u64 x, int width) { return x << (64 - width) >> (64 - width); }

inline u64 extend(u64 x, Type t) {
    return t.is_signed() ? int64_t(x << (64 - t.width)) >> (64 - t.width) : low(x, t.width);
}

inline Wide integer(u64 x, Type t) { return t.is_signed() ? Wide(int64_t(extend(x, t))) : Wide(low(x, t.width)); }

inline float flush(float x, bool ftz) { return ftz && std::fabs(x) < 0x1p-126f ? std::copysign(0.0f, x) : x; }

inline double real(u64 x, Type t, bool ftz) {
    if (t.width == 32) return flush(reinterpret<float>(u32(x)), ftz);
    if (t.width == 64) return reinterpret<double>(x);
    if (t.kind == Kind::BFLOAT) return reinterpret<float>(u32(x << 16));
    int exponent = x >> 10 & 31, fraction = x & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                 : std::ldexp(fraction + (exponent ? 1024 : 0), std::max(exponent, 1) - 25);
    return x & 0x8000 ? -size : size;
}

inline u64 half_bits(double x, int digits, int bias) {
    if (x != x) return 0x7fff;
    u64 sign = std::signbit(x) << 15, infinity = u64(2 * bias + 1) << digits;
    if (std::isinf(x)) return sign | infinity;
    int exponent = std::max(std::ilogb(x), 1 - bias);
    u64 fraction = std::fabs(std::nearbyint(std::ldexp(x, digits - exponent)));
    return sign | std::min((u64(exponent + bias - 1) << digits) + fraction, infinity);
}

// A double has over twice a float's digits, so computing in it and rounding again changes nothing.
inline u64 bits(double x, Type t, bool ftz) {
    if (t.width == 32) return x != x ? 0x7fffffff : reinterpret<u32>(flush(x, ftz));
    if (t.width == 64) return reinterpret<u64>(x);
    return t.kind == Kind::BFLOAT ? half_bits(x, 7, 127) : half_bits(x, 10, 15);
}

struct Rounding {
    int mode;
    explicit Rounding(const Instruction& i)
        : mode(i.has(M::RZ) ? FE_TOWARDZERO : i.has(M::RM) ? FE_DOWNWARD : i.has(M::RP) ? FE_UPWARD : FE_TONEAREST) {
        if (mode != FE_TONEAREST) fesetround(mode);
    }
    ~Rounding() {
        if (mode != FE_TONEAREST) fesetround(FE_TONEAREST);
    }
};

inline double saturate(double x) { return x > 0 ? std::min(x, 1.0) : 0; }

inline u64 convert(const Instruction& i, u64 a) {
    Type to = i.result;
    bool ftz = i.has(M::FTZ);
    Wide most = (Wide(1) << (to.width - to.is_signed())) - 1, least = to.is_signed() ? -most - 1 : 0;
    if (!i.type.real() && !to.real())
        return extend(i.has(M::SAT) ? std::clamp(integer(a, i.type), least, most) : integer(a, i.type), to);
    Rounding rounding(i);
    if (!i.type.real()) {
        Wide n = integer(a, i.type);
        return bits(to.width == 32 ? double(float(n)) : double(n), to, false);
    }
    double x = real(a, i.type, ftz);
    if (i.has(M::RNI)) x = std::nearbyint(x);
    if (i.has(M::RZI)) x = std::trunc(x);
    if (i.has(M::RMI)) x = std::floor(x);
    if (i.has(M::RPI)) x = std::ceil(x);
    if (to.real()) return bits(i.has(M::SAT) ? saturate(x) : x, to, ftz);
    if (x != x) return to.width == 64 || i.type.width == 64 ? u64(1) << (to.width - 1) : 0;
    return x >= double(most) ? most : x <= double(least) ? least : Wide(x);
}

inline bool compare(const Instruction& i, u64 a, u64 b) {
    auto order = [](auto x, auto y) { return x < y ? M::LESS : x > y ? M::GREATER : x == y ? M::EQUAL : M::UNORDERED; };
    if (i.type.real()) return i.has(order(real(a, i.type, i.has(M::FTZ)), real(b, i.type, i.has(M::FTZ))));
    return i.has(order(integer(a, i.type), integer(b, i.type)));
}

inline bool combine(const Instruction& i, bool p, bool q) {
    return i.has(M::AND) ? p && q : i.has(M::OR) ? p || q : i.has(M::XOR) ? p != q : p;
}

inline u64 set(const Instruction& i, u64 a, u64 b, u64 c) {
    if (!combine(i, compare(i, a, b), c & 1)) return 0;
    return i.result.real() ? bits(1, i.result, false) : -1;
}

inline double extreme(const Instruction& i, double x, double y) {
    if (x != x || y != y) return i.has(M::NAN_) ? NAN : x != x ? y : x;
    bool less = x < y || (x == y && std::signbit(x));
    return less == (i.op == Op::MIN) ? x : y;
}

inline u64 real_arithmetic(const Instruction& i, u64 a, u64 b, u64 c) {
    Rounding rounding(i);
    bool ftz = i.has(M::FTZ);
    double x = real(a, i.type, ftz), y = real(b, i.type, ftz), z = real(c, i.type, ftz), r;
    switch (i.op) {
        case Op::ADD: r = x + y; break;
        case Op::SUB: r = x - y; break;
        case Op::MUL: r = x * y; break;
        case Op::DIV: r = x / y; break;
        case Op::MAD:
        case Op::FMA: r = i.type.width == 32 ? std::fmaf(x, y, z) : std::fma(x, y, z); break;
        case Op::MIN:
        case Op::MAX: r = extreme(i, x, y); break;
        case Op::ABS: r = std::fabs(x); break;
        case Op::NEG: r = -x; break;
        case Op::COPYSIGN: return (a & u64(1) << (i.type.width - 1)) | low(b, i.type.width - 1);
        case Op::SQRT: r = std::sqrt(x); break;
        case Op::RSQRT: r = 1 / std::sqrt(x); break;
        case Op::RCP: r = 1 / x; break;
        case Op::EX2: r = std::exp2(x); break;
        case Op::LG2: r = std::log2(x); break;
        case Op::SIN: r = std::sin(x); break;
        case Op::COS: r = std::cos(x); break;
        case Op::TANH: r = std::tanh(x); break;
        case Op::TESTP:
            if (i.has(M::FINITE)) return std::isfinite(x);
            return i.has(M::INFINITE) ? std::isinf(x) : std::isnan(x) == i.has(M::NOTANUMBER);
        default: throw "an instruction that the interpreter lacks for floats";
    }
    return bits(i.has(M::SAT) ? saturate(r) : r, i.type, ftz);
}

inline u64 permute_bytes(u64 bytes, u32 selector) {
    u64 result = 0;
    for (int k = 0; k < 4; k++, selector >>= 4) {
        u64 byte = bytes >> 8 * (selector & 7) & 255;
        result |= (selector & 8 ? (byte >> 7) * 255 : byte) << 8 * k;
    }
    return result;
}

inline int bit_length(u64 x) { return x ? 64 - __builtin_clzll(x) : 0; }

// The bits above the result's width are left as they fall, since every reader drops them.
inline u64 integer_arithmetic(const Instruction& i, u64 a, u64 b, u64 c, u64 d, bool& carry) {
    int width = i.type.width;
    Wide x = integer(a, i.type), y = integer(b, i.type);
    auto product = [&] { return u64((unsigned __int128)x * y >> (i.has(M::HI) ? width : 0)); };
    auto sum = [&](u64 p, u64 q, int sign, bool carried) {
        Wide total = Wide(low(p, width)) + sign * (Wide(low(q, width)) + carried);
        if (i.has(M::CC)) carry = total >> width & 1;
        return u64(total);
    };
    u64 result = 0;
    switch (i.op) {
        case Op::ADD: return i.has(M::CC) ? sum(a, b, 1, false) : a + b;
        case Op::ADDC: return sum(a, b, 1, carry);
        case Op::SUB: return sum(a, b, -1, false);
        case Op::SUBC: return sum(a, b, -1, carry);
        case Op::MUL: return product();
        case Op::MAD: return i.has(M::CC) ? sum(product(), c, 1, false) : product() + c;
        case Op::MADC: return sum(product(), c, 1, carry);
        case Op::DIV: return y ? x / y : -1;
        case Op::REM: return y ? x % y : -1;
        case Op::ABS: return x < 0 ? -x : x;
        case Op::NEG: return -a;
        case Op::MIN: return std::min(x, y);
        case Op::MAX: return std::max(x, y);
        case Op::AND: return a & b;
        case Op::OR: return a | b;
        case Op::XOR: return a ^ b;
        case Op::NOT: return ~a;
        case Op::CNOT: return !x;
        case Op::SHL: return u32(b) >= u32(width) ? 0 : a << u32(b);
        case Op::SHR: return x >> std::min<u32>(b, width);
        case Op::SHF: {
            u64 both = b << 32 | u32(a), shift = i.has(M::WRAP) ? c & 31 : std::min<u32>(c, 32);
            return i.has(M::L) ? both << shift >> 32 : both >> shift;
        }
        case Op::POPC: return __builtin_popcountll(x);
        case Op::CLZ: return width - bit_length(x);
        case Op::BFIND: {
            int length = bit_length(x < 0 ? ~x : x);
            return length && i.has(M::SHIFTAMT) ? width - length : length - 1;
        }
        case Op::BREV:
            for (int k = 0; k < width; k++) result |= (a >> k & 1) << (width - 1 - k);
            return result;
        case Op::BFE:
            if (!(c & 255)) return 0;
            return extend(x >> std::min<int>(b & 255, width), {i.type.kind, std::min<int>(c & 255, width)});
        case Op::BFI:
            if (!(d & 255) || int(c & 255) >= width) return b;
            result = low(-1, std::min<int>(d & 255, width)) << (c & 255);
            return (b & ~result) | (a << (c & 255) & result);
        case Op::PRMT: return permute_bytes(b << 32 | u32(a), c);
        case Op::LOP3:
            for (int k = 0; k < 8; k++)
                if (d >> k & 1) result |= (k & 4 ? a : ~a) & (k & 2 ? b : ~b) & (k & 1 ? c : ~c);
            return result;
        default: throw "an instruction that the interpreter lacks for integers";
    }
}

// What an atomic leaves in memory. Atomic float32 sums flush denormals.
inline u64 atomic_update(const Instruction& i, u64 old, u64 b, u64 c) {
    Wide x = integer(old, i.type), y = integer(b, i.type);
    if (i.has(M::EXCH)) return b;
    if (i.has(M::CAS)) return x == y ? c : old;
    if (i.has(M::INC)) return x >= y ? 0 : old + 1;
    if (i.has(M::ADD)) return i.type.real() ? bits(real(old, i.type, true) + real(b, i.type, true), i.type, true) : old + b;
    if (i.has(M::MIN)) return std::min(x, y);
    if (i.has(M::MAX)) return std::max(x, y);
    return i.has(M::AND) ? old & b : i.has(M::OR) ? old | b : old ^ b;
}
