// The order in which a GEMM sums its terms. Emitted files embed this header, so it needs only
// C++17 and the standard library, and Order can be a kernel's argument.

#ifndef IR_ORDER_H_
#define IR_ORDER_H_

namespace lora::ir {

// How one step of a chain is computed. Programs compare with these numbers, so they are fixed.
enum Arithmetic : int {
  kUnknownArithmetic = 0,  // No order that an Order can describe.
  kFma = 1,                // One fused multiply-add for each k.
  kTf32Even = 2,           // One tensor-core step for each 8 k, on operands rounded to TF32...
  kTf32Away = 3,           // ...with ties away from zero,
  kTf32Truncate = 4,       // ...or cut.
  k16Bit = 5,              // One tensor-core step for each 16 k, on operands of 16 bits.
  kBlockedFma = 6,  // As kFma, but each block of a chain is summed from zero, and then added.
};

inline constexpr int kFmaBlock = 128;

inline bool OnTensorCores(int arithmetic) { return arithmetic > kFma && arithmetic != kBlockedFma; }

inline constexpr int kMaxChains = 16;

// The range of k is cut into chains. Each is summed from zero with k ascending, and the chains are
// added left to right. Chain c covers [bounds[2c], bounds[2c + 2]).
//
// Tensor-core steps are counted from the chain's start, and afresh from its seam, bounds[2c + 1]:
// that is how a partial k-tile that is taken first shows. Without one, the seam is the start.
struct Order {
  int arithmetic = kUnknownArithmetic;
  int chains = 0;
  int seams = 0;      // How many chains have a seam.
  int alignment = 0;  // The greatest common divisor of the bounds.
  int bounds[2 * kMaxChains + 1] = {};

  // Appends the chain that ends at `end`. Returns false if there is no room.
  bool AddChain(int seam, int end) {
    if (chains == kMaxChains) return false;
    const int first = 2 * chains++;
    seams += seam == bounds[first] ? 0 : 1;
    bounds[first + 1] = seam;
    bounds[first + 2] = end;
    alignment = Gcd(Gcd(alignment, seam), end);
    return true;
  }

  static Order OneChain(Arithmetic arithmetic, int length) {
    Order order;
    order.arithmetic = arithmetic;
    order.AddChain(0, length);
    return order;
  }

 private:
  static int Gcd(int a, int b) { return b == 0 ? a : Gcd(b, a % b); }
};

}  // namespace lora::ir

#endif  // IR_ORDER_H_
