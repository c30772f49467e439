// Counts what a GPU's memory system would make of each warp's accesses: 32-byte sectors in global memory, and bank
// conflicts in shared memory.
//
// A module that is traced reports every load and store here. The lanes of a warp run one after another, so their
// accesses are collected, and counted when all lanes have paused. Those that come from the same place in the code for
// the same time are one access of the warp.
#pragma once
#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <vector>

// `Traffic` in Rust describes these.
struct Traffic {
    uint64_t used_bytes, fetched_bytes, bank_conflicts;
};

class TrafficCounter {
    static constexpr uintptr_t SECTOR_BYTES = 32, BANKS = 32, BANK_BYTES = 4, WIDEST_ACCESS = 16;

    struct LaneAccess {
        unsigned lane;
        uintptr_t address, bytes;
    };

    struct WarpAccess {
        bool is_shared;
        std::vector<LaneAccess> lanes;
    };

    // A place in the code, and whether it is the side of an instruction that accesses shared memory.
    using Site = std::pair<const void*, bool>;

    std::map<std::pair<Site, unsigned>, unsigned> visits_by_lane;
    std::map<std::pair<Site, unsigned>, WarpAccess> pending;

    void count_global(const std::vector<LaneAccess>& lanes) {
        std::set<uintptr_t> bytes, sectors;
        for (const LaneAccess& access : lanes) {
            for (uintptr_t byte = access.address; byte < access.address + access.bytes; ++byte) {
                bytes.insert(byte);
                sectors.insert(byte / SECTOR_BYTES);
            }
        }
        total->used_bytes += bytes.size();
        total->fetched_bytes += sectors.size() * SECTOR_BYTES;
    }

    // Shared memory serves 128 bytes at a time: a whole warp's words, half a warp's 8 bytes, or a quarter's 16 bytes.
    // Within that, each further word that lies in the same bank takes one more cycle.
    void count_shared(const std::vector<LaneAccess>& lanes) {
        // A struct moves in parts as wide as the largest power of two that divides its size.
        uintptr_t width = std::clamp(lanes[0].bytes & -lanes[0].bytes, BANK_BYTES, WIDEST_ACCESS);
        for (uintptr_t part = 0; part < lanes[0].bytes; part += width) {
            std::map<unsigned, std::map<uintptr_t, std::set<uintptr_t>>> words_by_phase_and_bank;
            for (const LaneAccess& access : lanes) {
                for (uintptr_t byte = part; byte < std::min(part + width, access.bytes); byte += BANK_BYTES) {
                    uintptr_t word = (access.address + byte) / BANK_BYTES;
                    words_by_phase_and_bank[access.lane * width / (BANKS * BANK_BYTES)][word % BANKS].insert(word);
                }
            }
            for (const auto& [phase, banks] : words_by_phase_and_bank) {
                auto has_fewer = [](const auto& a, const auto& b) { return a.second.size() < b.second.size(); };
                total->bank_conflicts += std::max_element(banks.begin(), banks.end(), has_fewer)->second.size() - 1;
            }
        }
    }

   public:
    // It is null while nothing is counted.
    Traffic* total = nullptr;

    // An access of no bytes only keeps a lane in step with the others.
    void record(const void* place, unsigned lane, bool is_shared, const void* address, uintptr_t bytes) {
        if (total) {
            Site site = {place, is_shared};
            WarpAccess& access = pending[{site, visits_by_lane[{site, lane}]++}];
            access.is_shared = is_shared;
            access.lanes.push_back({lane, reinterpret_cast<uintptr_t>(address), bytes});
        }
    }

    void end_turn() {
        for (const auto& [key, access] : pending) {
            access.is_shared ? count_shared(access.lanes) : count_global(access.lanes);
        }
        pending.clear();
        visits_by_lane.clear();
    }
};
