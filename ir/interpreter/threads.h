// Runs a lowered kernel's threads. Each goes on until it needs its warp or its block.

#ifndef IR_INTERPRETER_THREADS_H_
#define IR_INTERPRETER_THREADS_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "ir/case.h"
#include "ir/interpreter/bytecode.h"
#include "ir/interpreter/interpret.h"
#include "ir/interpreter/memory.h"
#include "ir/interpreter/races.h"
#include "ir/program.h"

namespace lora::ir::interpreter {

// One launch of a kernel.
class ThreadMachine {
 public:
  // `program` is verified, and `code` is its kernel's thread loop. `globals` must outlive this.
  ThreadMachine(const Program& program, const Step& kernel, Bytecode code, Tensors& globals);
  ThreadMachine(const ThreadMachine&) = delete;
  ThreadMachine& operator=(const ThreadMachine&) = delete;

  // `outer` has the values of the variables that the code was compiled with.
  absl::Status RunBlock(const Sizes& outer);

 private:
  // Where a buffer lives.
  struct Storage {
    std::string name;
    Space space = Space::kGlobal;
    float* data = nullptr;
    int64_t size = 0;
    int64_t start = 0;           // Elements from the last address known to be aligned to `data`.
    int64_t thread_stride = 0;   // From one thread's registers to the next's.
    History* history = nullptr;  // Null where nothing can race.
  };

  struct Delivery {
    const Storage* storage;
    int64_t index;
    float value;
  };

  struct Thread {
    int id = 0;
    size_t position = 0;
    std::vector<int64_t> slots;
    InFlight<Delivery> in_flight;
  };

  // An operand that waits for an instruction's result.
  struct Result {
    Thread* thread;
    const Storage* storage;
    int64_t index;
    std::span<const float> values;
  };

  Storage Allocate(const Program& program, const Buffer& buffer, Tensors& globals);

  void RunWarp(std::span<Thread> warp);
  void Resume(Thread& thread);
  void Execute(const Action& call, std::span<Thread> threads);
  void Gather(const Action& call, Thread& thread, int lane);
  void Scatter(const Action& call, const Result& result);
  void Retire(Thread& thread, int64_t pending);

  int64_t Load(const Thread& thread, const Storage& storage, int64_t index);
  int64_t Value(const Formula& formula, const Thread& thread);
  Touch Now(const Thread& thread) const { return {block_, epoch_, thread.id}; }
  // Null once the thread has finished.
  const Action* Next(const Thread& thread) const;
  // The first of `threads` that stands elsewhere than the first, or null.
  static const Thread* Straggler(std::span<const Thread> threads);

  std::string Whereabouts(const Thread& thread) const;
  void ReportDeadlock(const Thread& one, const Thread& other);
  void ReportRace(const Thread& thread, const char* verb, const Storage& storage, int64_t index,
                  const Hazard& hazard);
  void ReportBadAccess(const Thread& thread, const Action& call, const Argument& argument,
                       int64_t index);

  Bytecode code_;
  std::vector<Thread> threads_;
  std::vector<Storage> storage_;  // In the order of the code's buffers.
  std::vector<float> shared_;
  std::vector<History> shared_history_;
  Tensors registers_;
  std::map<std::string, std::vector<History>> global_history_;
  int block_ = -1;
  int epoch_ = 0;
  absl::Status fault_;  // The first. Everything stops once there is one.

  // Of the call that is being executed.
  std::vector<float> operand_values_;
  std::vector<std::span<float>> operands_;
  std::vector<Result> results_;
};

}  // namespace lora::ir::interpreter

#endif  // IR_INTERPRETER_THREADS_H_
