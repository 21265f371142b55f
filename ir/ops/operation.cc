#include "ir/ops/operation.h"

#include <array>
#include <bit>
#include <cmath>
#include <type_traits>
#include <utility>

#include "ir/numerics/arithmetic.h"
#include "ir/numerics/words.h"
#include "ir/ops/sections.h"

namespace lora::ir {

namespace {

using Uint = uint32_t;

constexpr char kRoundAway[] = R"(__device__ __forceinline__ float round_away(float x) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return __uint_as_float(bits);
})";

constexpr char kRoundEven[] = R"(__device__ __forceinline__ float round_even(float x) {
  unsigned bits = __float_as_uint(x);
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#else
  if (isfinite(x)) bits = (bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu;
#endif
  return __uint_as_float(bits);
})";

constexpr char kPackHalves[] =
    R"(__device__ __forceinline__ float pack_halves(float first, float second) {
  unsigned word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  return __uint_as_float(word);
})";

constexpr char kUnpackHalf[] =
    R"(__device__ __forceinline__ float unpack_half(float word, unsigned index) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)(__float_as_uint(word) >> index % 2 * 16)));
  return value;
})";

// nvcc makes this `max.NaN`. It would not share that, or what follows it, if it were inline PTX.
constexpr char kMaxNan[] =
    R"(__device__ __forceinline__ float max_nan(float a, float b) { return a < b || isnan(b) ? b : a; })";

constexpr char kSqrtApprox[] = R"(// One instruction, where sqrtf takes a branch and a dozen.
__device__ __forceinline__ float sqrt_approx(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
})";

constexpr char kEx2[] = R"(__device__ __forceinline__ float ex2_approx(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
})";

constexpr char kLg2[] = R"(__device__ __forceinline__ float lg2_approx(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
})";

constexpr char kRcp[] = R"(__device__ __forceinline__ float rcp_approx(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
})";

constexpr char kDivFull[] = R"(// Within 2 units of the last place, and without the branch of `/`.
__device__ __forceinline__ float div_full(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
})";

constexpr char kRoundToInt[] =
    R"(__device__ __forceinline__ unsigned round_to_int(float x) { return __float2int_rn(x); })";

// One instruction for both halves. ptxas does not merge `*` with `__umulhi`.
constexpr char kMulWide[] =
    R"(__device__ __forceinline__ unsigned long long mul_wide(unsigned a, unsigned b) {
  unsigned long long product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
}
__device__ __forceinline__ unsigned wide_hi(unsigned a, unsigned b) { return mul_wide(a, b) >> 32; }
__device__ __forceinline__ unsigned wide_lo(unsigned a, unsigned b) { return mul_wide(a, b); })";

constexpr char kShiftSigned[] =
    R"(__device__ __forceinline__ unsigned shift_signed(unsigned word, unsigned by) { return int(word) >> by; })";

template <typename T>
constexpr ScalarType kTypeOf = std::is_same_v<T, float>  ? ScalarType::kFloat
                               : std::is_same_v<T, Uint> ? ScalarType::kUint
                                                         : ScalarType::kBool;

template <typename To, typename From>
To Reinterpret(From value) {
  if constexpr (sizeof(To) == sizeof(From)) return std::bit_cast<To>(value);
  return static_cast<To>(value);
}

template <typename Meaning, typename Result, typename... Operands>
void Describe(Operation& op, Result (Meaning::* /*call*/)(Operands...) const) {
  op.operands = {kTypeOf<Operands>...};
  op.result = kTypeOf<Result>;
  op.meaning = [](Uint a, Uint b, Uint c) {
    return [words = std::array{a, b, c}]<size_t... kI>(std::index_sequence<kI...>) {
      return Reinterpret<Uint>(Meaning()(Reinterpret<Operands>(words[kI])...));
    }
    (std::index_sequence_for<Operands...>());
  };
}

struct Cuda {
  // NOLINTNEXTLINE(google-explicit-constructor): most need only the name.
  Cuda(const char* name, const char* support = "", int arch = 0)
      : op{.cuda = name, .support = support, .least_arch = arch} {}
  Operation op;
};

// The operation's types are those of its meaning.
template <typename Meaning>
Operation Define(const char* name, Cuda cuda, Meaning /*meaning*/) {
  Operation op = std::move(cuda.op);
  op.name = name;
  Describe(op, &Meaning::operator());
  return op;
}

// A NaN gives way to a number, and -0 is less than 0.
float Least(float a, float b) {
  return a == b && std::signbit(a) ? a : a == b ? b : std::fmin(a, b);
}

float Flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0f, x) : x; }

Uint Permute(Uint low, Uint high, Uint selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  Uint word = 0;
  for (int i = 0; i < 4; ++i) word |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return word;
}

// Saturates, and takes NaN to 0.
Uint RoundToInt(float x) {
  if (std::isnan(x)) return 0;
  return static_cast<Uint>(std::llrint(std::fmin(std::fmax(double{x}, -0x1p31), 0x1p31 - 1)));
}

}  // namespace

std::span<const Operation> Operations() {
  static const std::vector<Operation> table = {
      // nvcc never contracts these two intrinsics, so a product before them rounds as written.
      Define("+", "__fadd_rn", [](float a, float b) { return a + b; }),
      Define("-", "__fsub_rn", [](float a, float b) { return a - b; }),
      Define("*", "*", [](float a, float b) { return a * b; }),
      Define("/", "/", [](float a, float b) { return a / b; }),
      Define("fma", "fmaf", [](float a, float b, float c) { return std::fma(a, b, c); }),
      Define("-", "-", [](float x) { return -x; }),
      Define("abs", "fabsf", [](float x) { return std::abs(x); }),
      Define("min", "fminf", [](float a, float b) { return Least(a, b); }),
      Define("max", "fmaxf", [](float a, float b) { return -Least(-a, -b); }),
      Define("max.nan", {"max_nan", kMaxNan},
             [](float a, float b) { return a < b || std::isnan(b) ? b : a; }),
      Define("sqrt", "sqrtf", [](float x) { return std::sqrt(x); }),

      // The GPU's last bits may differ from these.
      Define("rsqrt", "rsqrtf", [](float x) { return 1 / std::sqrt(x); }),
      Define("exp", "expf", [](float x) { return std::exp(x); }),
      Define("log", "logf", [](float x) { return std::log(x); }),
      Define("expm1", "expm1f", [](float x) { return std::expm1(x); }),
      Define("log1p", "log1pf", [](float x) { return std::log1p(x); }),
      Define("tanh", "tanhf", [](float x) { return std::tanh(x); }),
      Define("erf", "erff", [](float x) { return std::erf(x); }),
      Define("sqrt.approx", {"sqrt_approx", kSqrtApprox}, [](float x) { return std::sqrt(x); }),
      Define("div.approx", "__fdividef", [](float a, float b) { return a / b; }),
      Define("div.full", {"div_full", kDivFull}, [](float a, float b) { return a / b; }),
      Define("ex2.approx", {"ex2_approx", kEx2}, [](float x) { return Flushed(std::exp2(x)); }),
      Define("lg2.approx", {"lg2_approx", kLg2}, [](float x) { return std::log2(Flushed(x)); }),
      Define("rcp.approx", {"rcp_approx", kRcp}, [](float x) { return Flushed(1 / Flushed(x)); }),

      Define("<", "<", [](float a, float b) { return a < b; }),
      Define("<=", "<=", [](float a, float b) { return a <= b; }),
      Define(">", ">", [](float a, float b) { return a > b; }),
      Define(">=", ">=", [](float a, float b) { return a >= b; }),
      Define("==", "==", [](float a, float b) { return a == b; }),
      Define("!=", "!=", [](float a, float b) { return a != b; }),
      Define("isnan", "isnan", [](float x) { return std::isnan(x); }),
      Define("isfinite", "isfinite", [](float x) { return std::isfinite(x); }),
      Define("!", "!", [](bool a) { return !a; }),
      Define("&&", "&&", [](bool a, bool b) { return a && b; }),
      Define("||", "||", [](bool a, bool b) { return a || b; }),
      Define("select", "?", [](bool which, float a, float b) { return which ? a : b; }),

      // Words wrap around. A shift must be by less than 32.
      Define("+", "+", [](Uint a, Uint b) { return a + b; }),
      Define("-", "-", [](Uint a, Uint b) { return a - b; }),
      Define("*", "*", [](Uint a, Uint b) { return a * b; }),
      Define("mul.hi", "__umulhi", [](Uint a, Uint b) -> Uint { return uint64_t{a} * b >> 32; }),
      Define("wide.hi", {"wide_hi", kMulWide},
             [](Uint a, Uint b) -> Uint { return uint64_t{a} * b >> 32; }),
      Define("wide.lo", {"wide_lo", kMulWide}, [](Uint a, Uint b) { return a * b; }),
      Define("max", "max", [](Uint a, Uint b) { return a < b ? b : a; }),
      Define("<", "<", [](Uint a, Uint b) { return a < b; }),
      Define("&", "&", [](Uint a, Uint b) { return a & b; }),
      Define("|", "|", [](Uint a, Uint b) { return a | b; }),
      Define("^", "^", [](Uint a, Uint b) { return a ^ b; }),
      Define("<<", "<<", [](Uint a, Uint by) { return a << by % 32; }),
      Define(">>", ">>", [](Uint a, Uint by) { return a >> by % 32; }),
      Define("shr.signed", {"shift_signed", kShiftSigned},
             [](Uint a, Uint by) -> Uint { return static_cast<int32_t>(a) >> by % 32; }),
      Define("shf.l", "__funnelshift_l",
             [](Uint low, Uint high, Uint by) -> Uint {
               return (uint64_t{high} << 32 | low) << by % 32 >> 32;
             }),
      Define("popc", "__popc", [](Uint a) -> Uint { return std::popcount(a); }),
      Define("select", "?", [](bool which, Uint a, Uint b) { return which ? a : b; }),
      Define("prmt", "__byte_perm", [](Uint a, Uint b, Uint c) { return Permute(a, b, c); }),

      Define("bits", "__float_as_uint", [](float x) { return std::bit_cast<Uint>(x); }),
      Define("from_bits", "__uint_as_float", [](Uint a) { return std::bit_cast<float>(a); }),
      Define("to_float", "float", [](Uint a) { return static_cast<float>(a); }),
      Define("to_float", "float", [](bool a) { return a ? 1.0f : 0.0f; }),
      Define("to_float.signed", "__int2float_rn",
             [](Uint a) { return static_cast<float>(static_cast<int32_t>(a)); }),
      Define("to_int", {"round_to_int", kRoundToInt}, [](float x) { return RoundToInt(x); }),
      Define("tf32.even", {"round_even", kRoundEven, sections::kAmpere},
             [](float x) { return RoundToTf32(x, kTf32Even); }),
      Define("tf32.away", {"round_away", kRoundAway, sections::kAmpere},
             [](float x) { return RoundToTf32(x, kTf32Away); }),
      Define("f16x2", {"pack_halves", kPackHalves, sections::kAmpere},
             [](float a, float b) { return PackHalves(a, b); }),
      Define("from_f16x2", {"unpack_half", kUnpackHalf},
             [](float word, Uint index) {
               return Unpack(Factor::kF16, word, static_cast<int>(index % 2));
             }),
  };
  return table;
}

const Operation* FindOperation(std::string_view name, const std::vector<ScalarType>& operands) {
  for (const Operation& op : Operations()) {
    if (op.name == name && op.operands == operands) return &op;
  }
  return nullptr;
}

}  // namespace lora::ir
