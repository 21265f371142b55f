// What the profiler and its worker say to each other. A problem travels as plain numbers, so the
// worker knows neither the operator nor the IR. wire.h turns these into JSON lines.

#ifndef PROFILER_PROTOCOL_H_
#define PROFILER_PROTOCOL_H_

#include <cstdint>
#include <string>
#include <vector>

#include "ir/element.h"
#include "ir/order.h"
#include "profiler/result.h"

namespace lora::profiler::protocol {

inline constexpr int kVersion = 3;

// A descriptor of its own, so that nothing a library prints gets in the way.
inline constexpr int kChannel = 3;

// The worker's first words.
struct Hello {
  int version = kVersion;
  std::string gpu;
  std::string library;  // "torch 2.11.0".
  std::string timer;
  std::string notice;
  int arch = 0;
  int sms = 0;
  int max_threads_per_sm = 0;
  int64_t shared_bytes_per_block = 0;
  int64_t shared_bytes_per_sm = 0;
  std::vector<std::string> visible;  // The UUID of each GPU that CUDA shows. It uses the first.
};

// As it is stored.
struct Matrix {
  std::string name;
  int64_t rows = 0;
  int64_t cols = 0;
  ir::ElementType type = ir::ElementType::kF32;
  bool by_columns = false;  // The program sees its transpose.
};

struct Site {
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t cols = 0;
};

struct Draw {
  bool uniform = false;  // Or else normal.
  double scale = 1;
};

struct Family {
  std::string name;
  std::vector<Draw> draws;
};

struct Operand {
  std::string buffer;
  bool transposed = false;
};

// As in ir/library/call.h.
struct Term {
  std::string operation;
  double value = 0;
};

struct LibraryCall {
  std::string out;
  std::vector<Operand> in;
  std::vector<Term> formula;
};

// The problem at one size. Lists are in the root program's order.
struct Instance {
  int64_t d = 0;
  std::vector<int64_t> sizes;
  std::vector<Site> sites;        // Where orders are to be probed;
  std::vector<ir::Order> orders;  // or else those that the problem states.
  std::vector<Matrix> inputs;
  std::vector<Matrix> outputs;
  std::vector<Matrix> scratch;
  std::vector<Family> families;
  std::vector<LibraryCall> reference;
  int64_t batch = 0;  // If there is one, the rows of each matrix are those of so many items.
};

// Asks for the library's orders at each instance, and a trial of each plan on all of them.
struct Request {
  bool tf32 = false;
  double rtol = 0;
  double atol = 0;
  double error_ratio = 0;  // As in ir/problem/problem.h.
  std::vector<Instance> instances;
  std::vector<std::string> plans;  // Shared objects.
  bool at_length = false;          // Time the plans and the reference in many alternating rounds.
  double counters_from = 0;        // The least speedup that earns a reading; 0 for none.
  uint64_t seed = 0;
};

struct Reply {
  std::vector<std::vector<ir::Order>> orders;  // For each instance and site.
  std::vector<Result> results;                 // For each plan.
};

// The keys of the worker's messages, each of which is an object with one of them.
inline constexpr char kHelloKey[] = "hello";
inline constexpr char kRunningKey[] = "running";  // The index of a plan, or one of those below.
inline constexpr char kReplyKey[] = "reply";
inline constexpr char kFatalKey[] = "fatal";  // Why the worker cannot go on.

inline constexpr int kLibrary = -1;
inline constexpr int kCounters = -2;

// Speed is measured on the first so many families.
inline constexpr size_t kTimedFamilies = 2;

}  // namespace lora::profiler::protocol

#endif  // PROFILER_PROTOCOL_H_
