// States a problem in the worker's terms.

#ifndef PROFILER_REQUEST_H_
#define PROFILER_REQUEST_H_

#include "absl/status/statusor.h"
#include "ir/problem/problem.h"
#include "profiler/profiler.h"
#include "profiler/protocol.h"

namespace lora::profiler {

// `problem` at `sizes`, with its shapes and scales worked out.
absl::StatusOr<protocol::Instance> Instantiate(const ir::Problem& problem, const ir::Sizes& sizes);

// A request without plans.
absl::StatusOr<protocol::Request> MakeRequest(const ir::Problem& problem, const Workload& workload);

}  // namespace lora::profiler

#endif  // PROFILER_REQUEST_H_
