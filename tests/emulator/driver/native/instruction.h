// A PTX instruction as ptx.py encodes it. That file reads the three lists of names from here.
#pragma once
#include <cstdint>

using u32 = uint32_t;
using u64 = uint64_t;

enum class Op : int {
    ABS, ACTIVEMASK, ADD, ADDC, AND, ATOM, BAR, BFE, BFI, BFIND, BRA, BREV, CALL, CLZ, CNOT, COPY, COPYSIGN, COS,
    CVT, CVTA, DIV, EX2, EXIT, FMA, LD, LG2, LOP3, MAD, MADC, MAX, MIN, MOV, MUL, NEG, NOT, OR, PACK, POPC, PRMT,
    RCP, REM, RESTORE, RET, RSQRT, SAVE, SELP, SET, SETP, SHF, SHFL, SHL, SHR, SIN, SQRT, ST, SUB,
    SUBC, TANH, TESTP, TRAP, UNPACK, VOTE, XOR,
};

enum class Modifier : int {
    FTZ, SAT, NAN_, RZ, RM, RP, RNI, RZI, RMI, RPI, HI, WIDE, CC, WRAP, L, SHIFTAMT, SHARED, LOCAL, PARAM, TO,
    AND, OR, XOR, ADD, MIN, MAX, EXCH, CAS, INC, UP, DOWN, BFLY, BALLOT, ANY, ALL, WARP,
    FINITE, INFINITE, NOTANUMBER, NUMBER, LESS, EQUAL, GREATER, UNORDERED, PAIRED,
};

enum class Kind : int { UNSIGNED, SIGNED, FLOAT, BFLOAT };

struct Type {
    Kind kind;
    int width;
    bool real() const { return kind >= Kind::FLOAT; }
    bool is_signed() const { return kind == Kind::SIGNED; }
};

struct Instruction {
    u64 modifiers;
    Op op;
    Type result, type;  // these differ only in cvt and set
    int guard;
    int count;
    int operands[9];  // a register, or the complement of a constant's position
    bool has(Modifier modifier) const { return modifiers >> int(modifier) & 1; }
};
