// All memory that a kernel may touch is one mapping: a region for each device, and one for everything else.
#pragma once
#include "instruction.h"

constexpr int DEVICES = 2, HOST = DEVICES;
constexpr u64 REGION_BYTES = u64(1) << 37;

extern char* const mapping;
extern "C" char* allocate(int region, u64 bytes);

inline bool is_mapped(const void* address) { return u64((const char*)address - mapping) < (HOST + 1) * REGION_BYTES; }
