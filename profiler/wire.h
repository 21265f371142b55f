// The JSON form of the worker's protocol.

#ifndef PROFILER_WIRE_H_
#define PROFILER_WIRE_H_

#include <bit>
#include <nlohmann/json.hpp>

#include "profiler/protocol.h"

namespace lora::ir {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Order, arithmetic, chains, seams, alignment, bounds)

}  // namespace lora::ir

namespace lora::profiler {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelRecord, name, ms, blocks, threads, registers, shared_bytes,
                                   local_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timing, d, family, ms, reference_ms, kernels)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Counters, kernel, ms, tensor, fma, issue, shared, l2, dram,
                                   bank_conflicts, occupancy, stalls)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Result, verdict, detail, bit_identical, timings, counters)

namespace protocol {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hello, version, gpu, library, timer, notice, arch, sms,
                                   max_threads_per_sm, shared_bytes_per_block, shared_bytes_per_sm,
                                   visible)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Matrix, name, rows, cols, type, by_columns)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Site, rows, depth, cols)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Draw, uniform, scale)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Family, name, draws)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Operand, buffer, transposed)

// A value travels as its bits, since JSON has no NaN or infinity.
inline void to_json(nlohmann::json& json,
                    const Term& term) {  // NOLINT(readability-identifier-naming)
  json = nlohmann::json::array({term.operation, std::bit_cast<uint64_t>(term.value)});
}

inline void from_json(const nlohmann::json& json,
                      Term& term) {  // NOLINT(readability-identifier-naming)
  term = {json.at(0).get<std::string>(), std::bit_cast<double>(json.at(1).get<uint64_t>())};
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LibraryCall, out, in, formula)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Instance, d, sizes, sites, orders, inputs, outputs, scratch,
                                   families, reference, batch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request, tf32, rtol, atol, error_ratio, instances, plans,
                                   at_length, counters_from, seed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reply, orders, results)

// One line, whatever bytes the message's strings hold.
inline std::string ToLine(const nlohmann::json& message) {
  return message.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace protocol
}  // namespace lora::profiler

#endif  // PROFILER_WIRE_H_
