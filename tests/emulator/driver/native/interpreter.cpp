// Runs a kernel, one block at a time. Each thread runs until it ends or has to wait for others.
#include <vector>

#include "arithmetic.h"
#include "memory.h"

// The first registers of every thread, in the order of SPECIAL_REGISTERS in ptx.py.
enum Special { TID = 0, NTID = 3, CTAID = 6, NCTAID = 9, LANEID = 12 };

struct Program {
    const Instruction* code;
    const u64* constants;
    int registers, frame_bytes;
};

namespace {

constexpr u64 SHARED_BYTES = 256 << 10, FRAME_BYTES = 64 << 10;
constexpr int MOST_STEPS = 100'000'000;  // of one thread, between two waits

enum class State { RUNNING, AT_BARRIER, AT_WARP, DONE };

struct Thread {
    const Program* program;
    u64* registers;
    char *frame, *shared;  // the frame holds parameters and local arrays
    const Instruction* next;
    State state;
    bool carry;
    std::vector<char> stack;  // the registers and frames that recursive calls would overwrite

    u64 value(int operand) const { return operand < 0 ? program->constants[~operand] : registers[operand]; }
    u64 in(const Instruction& i, int k) const { return value(i.operands[k]); }
    u64& out(const Instruction& i, int k) { return registers[i.operands[k]]; }
    const Instruction& waiting() const { return next[-1]; }
    u32 mask() const { return in(waiting(), waiting().count - 1); }

    u64 base(const Instruction& i) const {
        return u64(i.has(M::SHARED) ? shared : i.has(M::LOCAL) || i.has(M::PARAM) ? frame : nullptr);
    }

    // The address comes first, as a register and an offset.
    char* address(const Instruction& i, u64 bytes) const {
        u64 offset = in(i, 0) + in(i, 1);
        char* address = (char*)(base(i) + (base(i) ? u32(offset) : offset));
        if (!is_mapped(address)) throw "an access outside the device's memory";
        if (u64(address) & (bytes - 1) && !i.has(M::PARAM)) throw "a misaligned access";
        return address;
    }

    u64 compute(const Instruction& i, u64 a, u64 b, u64 c) {
        if (i.op == Op::SET) return set(i, a, b, c);
        return i.type.real() ? real_arithmetic(i, a, b, c) : integer_arithmetic(i, a, b, c, in(i, 4), carry);
    }

    void push(const void* from, u64 bytes) { stack.insert(stack.end(), (char*)from, (char*)from + bytes); }

    void pop(void* to, u64 bytes) {
        memcpy(to, stack.data() + stack.size() - bytes, bytes);
        stack.resize(stack.size() - bytes);
    }

    void run();
};

u64 load(const char* at, int bytes) {
    return bytes == 8 ? *(u64*)at : bytes == 4 ? *(u32*)at : bytes == 2 ? *(uint16_t*)at : *(uint8_t*)at;
}

u64 pair(u64 first, u64 second) { return low(first, 16) | second << 16; }

void Thread::run() {
    for (int left = MOST_STEPS;; left--) {
        if (!left) throw "a loop that does not end";
        const Instruction& i = *next++;
        if (!(value(i.guard) & 1)) continue;
        int bytes = i.type.width / 8;
        switch (i.op) {
            case Op::MOV: out(i, 0) = in(i, 1); break;
            case Op::SELP: out(i, 0) = in(i, in(i, 3) & 1 ? 1 : 2); break;
            case Op::CVTA: out(i, 0) = in(i, 1) + (i.has(M::TO) ? -base(i) : base(i)); break;
            case Op::CVT:
                out(i, 0) = i.has(M::PAIRED) ? pair(convert(i, in(i, 2)), convert(i, in(i, 1))) : convert(i, in(i, 1));
                break;
            case Op::SETP: {
                bool holds = compare(i, in(i, 2), in(i, 3)), other = in(i, 4) & 1;
                bool second = i.has(M::PAIRED) ? compare(i, in(i, 2) >> 16, in(i, 3) >> 16) : !holds;
                out(i, 0) = combine(i, holds, other), out(i, 1) = combine(i, second, other);
                break;
            }
            case Op::PACK: {
                u64 packed = 0, width = i.type.width / (i.count - 1);
                for (int k = 1; k < i.count; k++) packed |= low(in(i, k), width) << (k - 1) * width;
                out(i, 0) = packed;
                break;
            }
            case Op::UNPACK: {
                u64 packed = in(i, i.count - 1), width = i.type.width / (i.count - 1);
                for (int k = 0; k < i.count - 1; k++) out(i, k) = packed >> k * width;
                break;
            }
            case Op::LD: {
                char* at = address(i, bytes * (i.count - 2));
                for (int k = 2; k < i.count; k++, at += bytes) out(i, k) = extend(load(at, bytes), i.type);
                break;
            }
            case Op::ST: {
                char* at = address(i, bytes * (i.count - 2));
                for (int k = 2; k < i.count; k++, at += bytes) {
                    u64 x = in(i, k);
                    memcpy(at, &x, bytes);
                }
                break;
            }
            case Op::ATOM: {
                bytes <<= i.has(M::PAIRED);
                char* at = address(i, bytes);
                u64 old = load(at, bytes), updated = atomic_update(i, old, in(i, 3), in(i, 4));
                if (i.has(M::PAIRED)) updated = pair(updated, atomic_update(i, old >> 16, in(i, 3) >> 16, 0));
                memcpy(at, &updated, bytes);
                out(i, 2) = old;
                break;
            }
            case Op::COPY: memcpy(frame + in(i, 0), frame + in(i, 1), in(i, 2)); break;
            case Op::SAVE: push(registers, 8 * program->registers), push(frame, program->frame_bytes); break;
            case Op::RESTORE: {  // all but the call's result
                std::vector<char> result(frame + in(i, 0), frame + in(i, 0) + in(i, 1));
                pop(frame, program->frame_bytes), pop(registers, 8 * program->registers);
                std::copy(result.begin(), result.end(), frame + in(i, 0));
                break;
            }
            case Op::CALL: out(i, 1) = next - program->code; [[fallthrough]];
            case Op::BRA:
            case Op::RET: next = program->code + in(i, 0); break;
            case Op::ACTIVEMASK: out(i, 0) = u64(1) << registers[LANEID]; break;
            case Op::BAR: state = i.has(M::WARP) ? State::AT_WARP : State::AT_BARRIER; return;
            case Op::SHFL:
            case Op::VOTE: state = State::AT_WARP; return;
            case Op::EXIT: state = State::DONE; return;
            case Op::TRAP: throw "a trap or a failed assertion";
            default: {
                u64 a = in(i, 1), b = in(i, 2), c = in(i, 3), result = compute(i, a, b, c);
                out(i, 0) = i.has(M::PAIRED) ? pair(result, compute(i, a >> 16, b >> 16, c >> 16)) : result;
            }
        }
    }
}

// The lane that a shuffle reads, or -1 if that is out of range.
int source_lane(const Instruction& i, int lane, int b, int c) {
    int segment = c >> 8 & 31, last = (lane & segment) | (c & 31 & ~segment);
    if (i.has(M::UP)) return lane - b >= last ? lane - b : -1;
    int source = i.has(M::DOWN) ? lane + b : i.has(M::BFLY) ? lane ^ b : (lane & segment) | (b & ~segment);
    return source <= last ? source : -1;
}

// Completes the shuffle or vote that `warp[first]` waits at, if every lane in its mask has arrived.
bool exchange(Thread* warp, int lanes, int first) {
    u32 mask = warp[first].mask(), present = 0, votes = 0, offered[32];
    for (int lane = 0; lane < 32; lane++) {
        offered[lane] = 0xffffffff;  // a NaN, for whoever reads a lane that is not there
        if (lane >= lanes || !(mask >> lane & 1) || warp[lane].state == State::DONE) continue;
        Thread& t = warp[lane];
        if (t.state != State::AT_WARP || t.mask() != mask) return false;
        present |= 1u << lane;
        offered[lane] = t.in(t.waiting(), t.waiting().op == Op::SHFL ? 2 : 1);
        votes |= (offered[lane] & 1) << lane;
    }
    for (int lane = 0; lane < lanes; lane++) {
        if (!(present >> lane & 1)) continue;
        Thread& t = warp[lane];
        const Instruction& i = t.waiting();
        if (i.op == Op::SHFL) {
            int source = source_lane(i, lane, t.in(i, 3) & 31, t.in(i, 4));
            t.out(i, 0) = offered[source < 0 ? lane : source], t.out(i, 1) = source >= 0;
        } else if (i.op == Op::VOTE) {
            t.out(i, 0) = i.has(M::BALLOT) ? votes : i.has(M::ANY) ? votes != 0 : votes == present;
        }
        t.state = State::RUNNING;
    }
    return present;
}

void run_block(std::vector<Thread>& threads) {
    for (int size = threads.size();;) {
        for (Thread& t : threads)
            if (t.state == State::RUNNING) t.run();
        bool exchanged = false, stuck = false, finished = true;
        for (int k = 0; k < size; k++) {
            finished &= threads[k].state == State::DONE;
            if (threads[k].state != State::AT_WARP) continue;
            stuck = true;
            exchanged |= exchange(&threads[k & ~31], std::min(32, size - (k & ~31)), k & 31);
        }
        if (finished) return;
        if (exchanged) continue;
        if (stuck) throw "a shuffle or vote that some of its lanes never reach";
        for (Thread& t : threads)
            if (t.state == State::AT_BARRIER) t.state = State::RUNNING;
    }
}

}  // namespace

// Returns what went wrong, or null. `shape` is the grid's three sizes and then the block's.
extern "C" const char* run_kernel(const Program* program, int start, const u32* shape, const char* arguments,
                                  int offset, int bytes) try {
    static char *shared = allocate(HOST, SHARED_BYTES), *frames = allocate(HOST, 1024 * FRAME_BYTES);
    static std::vector<u64> registers;
    if (u64(program->frame_bytes) > FRAME_BYTES) throw "more local memory than the interpreter has";
    const u32 *grid = shape, *block = shape + 3;
    std::vector<Thread> threads(block[0] * block[1] * block[2]);
    registers.resize(std::max(registers.size(), threads.size() * program->registers));
    auto place = [](u64* to, u64 k, const u32* sizes) {
        to[0] = k % sizes[0], to[1] = k / sizes[0] % sizes[1], to[2] = k / sizes[0] / sizes[1];
        std::copy(sizes, sizes + 3, to + 3);
    };
    for (u64 k = 0; k < threads.size(); k++) {
        Thread& t = threads[k] = {program, &registers[k * program->registers], frames + k * program->frame_bytes, shared};
        place(t.registers + TID, k, block);
        t.registers[LANEID] = k % 32;
        memcpy(t.frame + offset, arguments, bytes);
    }
    for (u64 k = 0, position[6]; k < u64(grid[0]) * grid[1] * grid[2]; k++) {
        place(position, k, grid);
        for (Thread& t : threads) {
            std::copy(position, position + 6, t.registers + CTAID);
            t.next = program->code + start, t.state = State::RUNNING;
        }
        run_block(threads);
    }
    return nullptr;
} catch (const char* fault) {
    return fault;
}
