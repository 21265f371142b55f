// The nodes of the IR. They are plain values: a pass copies a program and returns the copy.

#ifndef IR_PROGRAM_H_
#define IR_PROGRAM_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/element.h"
#include "ir/expr.h"
#include "ir/formula.h"
#include "ir/layout.h"

namespace lora::ir {

enum class Space { kGlobal, kShared, kRegister };

// A matrix. One in registers belongs to the whole block, and its layout distributes it to threads;
// its slots start out undefined, as does shared memory.
struct Buffer {
  std::string name;
  Space space = Space::kGlobal;
  Layout layout;
  ElementType type = ElementType::kF32;
  int stages = 1;                      // A ring in shared memory holds this many, back to back.
  std::optional<int64_t> byte_offset;  // In the block's shared memory, once that is planned.

  bool operator==(const Buffer&) const = default;
};

// `extent` coordinates from `origin` on, in runs of `run` that start `step` apart. Those from
// `limit` on read as zero and are not written. Without a limit all must lie inside the buffer,
// unless it is broadcast along them.
struct Range {
  Expr origin;
  Expr extent;
  std::optional<Expr> limit;
  int step = 1;
  int run = 1;

  Expr At(const Expr& index) const { return origin + index / run * step + index % run; }

  bool operator==(const Range&) const = default;
};

// A tile of a buffer, or of its transpose: `ranges` count the transpose's rows and columns.
struct View {
  std::string buffer;
  std::array<Range, 2> ranges;
  bool transposed = false;
  Expr stage;     // Which of a ring's matrices.
  int width = 1;  // Elements that one access moves, along the buffer's contiguous dimension.

  bool operator==(const View&) const = default;
};

struct Stmt;
using Block = std::vector<Stmt>;

// Block loops come first in a kernel, at most two. Lowering puts one thread loop inside them. Waves
// are serial: they are the tiles of a persistent block.
enum class LoopKind { kSerial, kUnrolled, kBlocks, kThreads, kWaves };

// `variable` runs from 0 to extent - 1.
struct For {
  std::string variable;
  Expr extent;
  LoopKind kind = LoopKind::kSerial;
  int unroll = 1;  // Iterations of a serial loop in each trip.
  Block body;

  bool operator==(const For& other) const;
};

// What a branch decides: anything; whether a block has work; or who produces and who consumes.
enum class BranchKind { kPlain, kMask, kRoles };

struct If {
  Expr condition;
  Block then;
  Block otherwise;
  BranchKind kind = BranchKind::kPlain;

  bool operator==(const If& other) const;
};

// Names a value for the rest of its block.
struct Let {
  std::string variable;
  Expr value;

  bool operator==(const Let&) const = default;
};

// How a reduction folds the results that share an address of its output.
enum class Combiner {
  // These three replace the output, and fold one axis of it in a fixed order: all of the axis, or
  // each cell along it. docs/ir.md gives the order.
  kAdd,
  kMax,     // It passes over NaN.
  kMaxNan,  // It keeps NaN.
  // These two update the output, atomically and for any layout.
  kAbsMax,  // NaN is the greatest magnitude.
  kOr,      // Of the bits.
};

constexpr bool IsAtomic(Combiner combiner) { return combiner >= Combiner::kAbsMax; }

// Each lane of a reduction in a fixed order folds so many elements before it adds them to its
// total.
inline constexpr int kTermsOfARound = 8;

// Tile operation: out = formula(in...), element by element. Fills and copies are maps too.
struct Map {
  View out;
  std::vector<View> in;
  Formula formula;
  bool async = false;  // A copy from global to shared memory that only a wait completes.
  std::optional<Combiner> reduce;  // For a reduction, whose output is a global buffer.
  std::string instruction;         // For a copy that a warp or TMA makes.

  bool operator==(const Map&) const = default;
};

// Consecutive elements or slots of `buffer` from `index` on; with no buffer, the integer `index`.
struct Operand {
  std::string buffer;
  Expr index;

  bool operator==(const Operand&) const = default;
};

// One thread's part in an instruction. Lowering leaves only these and assignments, in loops, ifs
// and lets.
struct Call {
  std::string instruction;
  std::vector<Operand> operands;

  bool operator==(const Call&) const = default;
};

// One thread's part in a map: out = formula(in...), on single registers.
struct Assign {
  Operand out;
  std::vector<Operand> in;
  Formula formula;

  bool operator==(const Assign&) const = default;
};

// How a GEMM multiplies operands that were split into narrower parts, and packed in words. It goes
// along k in intervals of `steps` steps, and these statements say what becomes of each output.
struct Split {
  // `out` is "sum", or else a partial sum, which starts each interval as zero.
  struct Mma {
    std::string out;
    std::string a;
    std::string b;

    bool operator==(const Mma&) const = default;
  };

  Factor factor = Factor::kF16;
  // The parts in memory. A step has eight words of each, padded to a power of two.
  std::vector<std::string> planes;
  int steps = 1;
  std::vector<Assign> on_load;    // Further parts, from each element of a plane.
  std::vector<Mma> mmas;          // In each step.
  std::vector<Assign> promotion;  // After each interval, these update "sum" and "sumsq".
  std::optional<View> sumsq;      // A second result, which the GEMM only ever updates.

  bool operator==(const Split&) const = default;
};

// Tile operation: out = a b, summed in the named order, chains and all. With `accumulate`, the
// terms continue the chain that `out` holds instead, and the order gives only the arithmetic.
struct Matmul {
  View out;
  View a;
  View b;
  std::string order;
  bool accumulate = false;
  std::string instruction;     // Once one is chosen.
  std::optional<Split> split;  // Gives the arithmetic. Chains then start at whole lines of words.
  // For operands in a ring: column j starts `j * stagger % depth` terms in, and makes up for those
  // with the first terms of the next stage.
  int stagger = 0;
  float scale = 1;  // Multiplies the finished sum. In a kernel, a map does that.
  // A pass has laid out the operands for a kernel. The library cannot read them.
  bool packed = false;

  bool operator==(const Matmul&) const = default;
};

// The first statement of a step, or of a block: the rest runs only for the outputs where `view`, of
// a global buffer, is not zero. It must be the same all over a block's tile. The library runs a
// whole step if any of it is set.
struct Mask {
  View view;

  bool operator==(const Mask&) const = default;
};

// Comes first, or after a mask. In each panel of columns, the rest writes only the rows where
// `marks` has a NaN. If a panel has more than `slots` of those in a cell of `overflow`, that is set
// to 1, and any of its marked outputs may be left as they are. Both are views of global buffers.
struct Compact {
  View marks;
  int slots = 0;
  View overflow;
  int panel = 1;  // Its columns.

  bool operator==(const Compact&) const = default;
};

// The protocol of a ring. A producer acquires the next stage, writes it and commits it. A consumer
// waits until at most `pending` commits are unfinished, reads, and releases. A release with a
// `pending` of 1 leaves TMA reading the stage for a store, and whoever acquires it next waits for
// that.
enum class SyncKind { kAcquire, kCommit, kWait, kRelease };

struct Sync {
  SyncKind kind = SyncKind::kAcquire;
  std::vector<std::string> ring;  // The buffers that advance together.
  int pending = 0;

  bool operator==(const Sync&) const = default;
};

// A `wgmma` GEMM only starts its work. This waits for all of a warp group's but the `pending`
// latest, and with none pending lets it read `sums`. A split GEMM needs none, since its promotion
// waits.
struct Await {
  std::string sums;
  int pending = 0;

  bool operator==(const Await&) const = default;
};

struct Stmt : std::variant<For, If, Let, Map, Matmul, Mask, Compact, Sync, Await, Call, Assign> {
  using variant::variant;
  // Defined once, since every pass would otherwise compile them anew.
  Stmt();
  Stmt(const Stmt& other);
  Stmt(Stmt&& other) noexcept;
  Stmt& operator=(const Stmt& other);
  Stmt& operator=(Stmt&& other) noexcept;
  ~Stmt();
  bool operator==(const Stmt& other) const;

  template <typename Node>
  const Node* As() const {
    return std::get_if<Node>(this);
  }
  template <typename Node>
  Node* As() {
    return std::get_if<Node>(this);
  }
  // For std::visit, which takes derived variants only from GCC 12 on.
  const variant& node() const { return *this; }
  variant& node() { return *this; }
};

// Who runs a step. An open step is one that no pass has decided; lowering gives it to the library.
// The library runs ir/library/table.h on whole global buffers, and makes a transposed operand
// contiguous first.
enum class Executor { kOpen, kLibrary, kKernel };

struct Step {
  std::string name;
  Executor executor = Executor::kOpen;
  int warps = 0;                // In a block; 0 until chosen.
  int resident_blocks = 1;      // The compiler must leave registers for this many on one SM.
  std::vector<Buffer> buffers;  // In shared memory and registers.
  Block body;
  int beside = 0;  // A library step may run at the same time as so many steps before it.
  // Further warps of a block. They make its asynchronous copies, each to the next free stage of its
  // ring, and the others do all the rest.
  int producers = 0;
  bool fixed = false;  // A pass has scheduled it in full, and the search leaves it alone.

  bool operator==(const Step&) const = default;
};

// Declares an order, known only at run time: the one the reference's library takes for a GEMM
// of these sizes. Expressions read it as `name.arithmetic`, `name.chains`, `name.seams`,
// `name.alignment` and `name.bounds[i]`; see ir/order.h.
struct OrderSite {
  std::string name;
  Expr rows;
  Expr depth;
  Expr cols;

  bool operator==(const OrderSite&) const = default;
};

// Global buffers start on 16-byte boundaries, and sizes are at least 1.
struct Program {
  std::string name;
  std::vector<std::string> sizes;
  std::vector<OrderSite> orders;
  std::vector<Expr> assumptions;  // Conditions on sizes and orders. Nothing is promised otherwise.
  std::vector<Buffer> inputs;
  std::vector<Buffer> outputs;
  std::vector<Buffer> scratch;
  std::vector<Step> steps;
  // If it names a size, the program runs so many times, each on its own copy of every global
  // buffer. The copies lie back to back. Passes see one item, and lowering makes the rest explicit.
  std::string batch;

  Expr Items() const { return batch.empty() ? 1 : Expr::Symbol(batch); }

  bool operator==(const Program&) const = default;
};

}  // namespace lora::ir

#endif  // IR_PROGRAM_H_
