// Runs each plan of an emitted file directly, for compute-sanitizer to watch. At small sizes the
// library's order may be one that no plan follows, and dispatch would then run none of them.
//
// Inputs are small integers times a power of two, so that every order and rounding gives the same
// multiple of that. Large ones flag the outputs near zero, and small ones none.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <map>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "emitter/runtime/core.h"

// sanitize.sh defines this, after the file's plans.
std::map<std::string, const lora::runtime::Plan*> EmittedPlans();

namespace lora::runtime {
namespace {

struct Shape {
  int m, n, k;
};

constexpr int kRank = 16;
constexpr float kLarge = 0x1p10f;
constexpr float kSmall = 0x1p-10f;

// Ragged and aligned, odd, several tiles, whole tiles, oblong, and shorter than any pipeline.
constexpr Shape kShapes[] = {{132, 132, 132}, {259, 259, 259}, {260, 260, 260}, {256, 256, 256},
                             {130, 262, 198}, {20, 20, 20},    {17, 17, 17}};

// A way to cut a sum into chains.
struct Cut {
  const char* name;
  int chains;
  int start_multiple;
  bool partial_tile_first;
};

constexpr Cut kCuts[] = {{"one chain", 1, 1, false},
                         {"one chain with a seam", 1, 1, true},
                         {"chains on tile edges", 4, 32, false},
                         {"chains inside tiles", 3, 4, false},
                         {"chains anywhere", 3, 1, false},
                         {"chains with seams", 3, 4, true}};

constexpr ir::Arithmetic kArithmetics[] = {ir::kUnknownArithmetic, ir::kFma, ir::kTf32Even,
                                           ir::kTf32Away, ir::kTf32Truncate};

ir::Order MakeOrder(ir::Arithmetic arithmetic, const Cut& cut, int length) {
  constexpr int kTile = 32;
  // Past an even share, so that the last chain is the short one.
  const int stride = (length / cut.chains / cut.start_multiple + 1) * cut.start_multiple;
  ir::Order order;
  order.arithmetic = arithmetic;
  for (int start = 0; start < length; start += stride) {
    const int end = std::min(start + stride, length);
    const bool has_seam =
        cut.partial_tile_first && ir::OnTensorCores(arithmetic) && end - start > kTile;
    order.AddChain(start + (has_seam ? (end - start) % kTile : 0), end);
  }
  return order;
}

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

Matrix RowMajor(float* data, int64_t rows, int64_t cols) { return {data, rows, cols, cols, 1}; }

// A copy on the CPU of what a view spans on the device.
class Mirror {
 public:
  explicit Mirror(const Matrix& view)
      : view_(view),
        values_((view.rows - 1) * view.row_stride + (view.cols - 1) * view.col_stride + 1) {
    Check(cudaMemcpy(values_.data(), view_.data, Bytes(), cudaMemcpyDeviceToHost));
  }

  float& operator()(int64_t row, int64_t col) {
    return values_[row * view_.row_stride + col * view_.col_stride];
  }

  template <typename Function>
  void Store(Function value) {
    for (int64_t row = 0; row < view_.rows; ++row) {
      for (int64_t col = 0; col < view_.cols; ++col) (*this)(row, col) = value(row, col);
    }
    Check(cudaMemcpy(view_.data, values_.data(), Bytes(), cudaMemcpyHostToDevice));
  }

  const std::vector<float>& values() const { return values_; }

 private:
  size_t Bytes() const { return values_.size() * sizeof(float); }

  Matrix view_;
  std::vector<float> values_;
};

// Allocations are of the exact size and full of NaN. The CPU stands in for the library, so every
// kernel that the sanitizer sees is the file's.
class ExactHost : public Host {
 public:
  ~ExactHost() override {
    for (float* memory : held_) cudaFree(memory);
  }

  float* Allocate(int64_t elements) override {
    void* memory = nullptr;
    Check(cudaMalloc(&memory, elements * sizeof(float)));
    held_.insert(static_cast<float*>(memory));
    Check(cudaMemset(memory, 0xff, elements * sizeof(float)));
    return static_cast<float*>(memory);
  }

  // Freed, so that memcheck sees a later use.
  void Release(float* memory) override {
    Check(cudaDeviceSynchronize());
    held_.erase(memory);
    Check(cudaFree(memory));
  }

  bool AnySet(const float* data, int64_t elements) override {
    std::vector<float> values(elements);
    Check(cudaMemcpy(values.data(), data, elements * sizeof(float), cudaMemcpyDeviceToHost));
    return std::any_of(values.begin(), values.end(), [](float x) { return x != 0; });
  }

  void Gemm(const Matrix& out, const Matrix& a, const Matrix& b) override {
    Mirror left(a);
    Mirror right(b);
    Mirror(out).Store([&](int64_t row, int64_t col) {
      float sum = 0;
      for (int64_t k = 0; k < a.cols; ++k) sum += left(row, k) * right(k, col);
      return sum;
    });
  }

  void Map(const Matrix&, std::initializer_list<Matrix>, std::initializer_list<Term>) override {
    throw std::logic_error("the LoRA operator leaves only GEMMs and sums to the library");
  }

  void Add(const Matrix& out, const Matrix& a, const Matrix& b) override {
    Mirror left(a);
    Mirror right(b);
    Mirror(out).Store([&](int64_t row, int64_t col) { return left(row, col) + right(row, col); });
  }

  Matrix Empty(int64_t rows, int64_t cols) { return RowMajor(Allocate(rows * cols), rows, cols); }

  Matrix Random(int64_t rows, int64_t cols, float scale = 1) {
    const Matrix matrix = Empty(rows, cols);
    std::uniform_int_distribution<int> small(-2, 2);
    Mirror(matrix).Store(
        [&](int64_t, int64_t) { return scale * static_cast<float>(small(random_)); });
    return matrix;
  }

 private:
  std::set<float*> held_;
  std::mt19937 random_;
};

// Makes the output's last column all zeros, from terms that cancel. That is too many for a repair,
// so the exact kernel gets those cells, and the repair the others.
void CancelLastColumn(const Matrix& w, const Matrix& x, const Matrix& b) {
  Mirror left(w);
  left.Store([&](int64_t row, int64_t k) { return left(row, k == 1 ? 0 : k); });
  Mirror down(b);
  down.Store([&](int64_t k, int64_t col) { return down(k == 1 ? 0 : k, col); });
  Mirror right(x);
  right.Store([&](int64_t k, int64_t col) {
    if (col + 1 < x.cols) return right(k, col);
    return k < 2 ? 1.0f - 2 * k : 0.0f;
  });
}

// Runs `plan` on fresh buffers. Throws unless its result is right.
void Run(const Plan& plan, Call call, const Shape& shape, float scale) {
  const auto [m, n, k] = shape;
  ExactHost host;
  const Matrix w = host.Random(m, k, scale);
  const Matrix x = host.Random(k, n);
  // With fewer outputs near zero, a repair has room for them, and so the forecast lets it run.
  const Matrix a = host.Random(m, kRank, 8 * scale);
  const Matrix b = host.Random(k, kRank);
  CancelLastColumn(w, x, b);

  const Matrix t = host.Empty(kRank, n);
  const Matrix low_rank = host.Empty(m, n);
  const Matrix expected = host.Empty(m, n);
  host.Gemm(t, {b.data, kRank, k, 1, kRank}, x);
  host.Gemm(low_rank, a, t);
  host.Gemm(expected, w, x);
  host.Add(expected, expected, low_rank);

  const Matrix y = host.Empty(m, n);
  float* const buffers[] = {w.data, x.data, a.data, b.data, y.data};
  call.buffers = buffers;
  call.host = &host;
  Check(plan.run(call));
  Check(cudaDeviceSynchronize());
  // The digits of int8 are not scaled by a power of two, and so may miss the last bits.
  const auto agree = [&](float a, float b) { return std::abs(a - b) <= scale / 64; };
  const Mirror result(y);
  if (!std::equal(result.values().begin(), result.values().end(), Mirror(expected).values().begin(),
                  agree)) {
    throw std::runtime_error(scale == kSmall ? "wrong result on small inputs" : "wrong result");
  }
}

// Of the cases that `plan` accepts, runs those that bring a new shape, cut or arithmetic, and if
// `thorough`, a new pair of shape and cut. Says how many.
std::string Exercise(const Plan& plan, bool thorough) {
  std::set<std::string> covered;
  std::string refusals;
  int runs = 0;
  const auto consider = [&](const Shape& shape, const Cut& cut, ir::Arithmetic main,
                            ir::Arithmetic up) {
    const int64_t sizes[] = {shape.m, shape.n, shape.k, kRank};
    const ir::Order deep = MakeOrder(main, cut, shape.k);
    ir::Order orders[] = {deep, deep, ir::Order::OneChain(up, kRank)};  // down, main, up
    const Call call{sizes, orders, nullptr, nullptr, nullptr};
    // `down` takes the hardest order that the plan accepts.
    const ir::Arithmetic flat = main == ir::kFma ? ir::kBlockedFma : main;
    for (const Cut& own : {kCuts[5], kCuts[4]}) {
      orders[0] = MakeOrder(flat, own, shape.k);
      if (plan.unmet(call) == nullptr) break;
      orders[0] = deep;
    }
    if (const char* unmet = plan.unmet(call)) {
      const std::string line = std::string("\n  ") + unmet;
      if (refusals.find(line) == std::string::npos) refusals += line;
      return;
    }
    // A cut that came out without its seams is the same as another.
    if (cut.partial_tile_first && deep.seams == 0) return;

    const std::string size =
        std::to_string(shape.m) + "x" + std::to_string(shape.n) + "x" + std::to_string(shape.k);
    const std::string main_name = "main arithmetic " + std::to_string(main);
    const std::string up_name = "up arithmetic " + std::to_string(up);
    const size_t before = covered.size();
    covered.insert({size, cut.name, main_name, up_name});
    if (thorough) covered.insert(size + cut.name);
    if (covered.size() == before) return;
    try {
      for (const float scale : {kLarge, kSmall}) Run(plan, call, shape, scale);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(std::string(error.what()) + " at " + size + ", " + cut.name + ", " +
                               main_name + ", " + up_name);
    }
    ++runs;
  };
  for (const Shape& shape : kShapes) {
    for (const Cut& cut : kCuts) {
      for (const ir::Arithmetic main : kArithmetics) {
        for (const ir::Arithmetic up : kArithmetics) consider(shape, cut, main, up);
      }
    }
  }
  if (runs == 0) throw std::runtime_error("never ran; its unmet assumptions:" + refusals);
  return std::to_string(runs) + " cases, all right";
}

}  // namespace
}  // namespace lora::runtime

int main(int argc, char** argv) {
  const bool thorough = argc > 1 && std::string(argv[1]) == "--thorough";
  int status = 0;
  for (const auto& [name, plan] : EmittedPlans()) {
    try {
      std::printf("%s: %s\n", name.c_str(), lora::runtime::Exercise(*plan, thorough).c_str());
    } catch (const std::runtime_error& error) {
      std::printf("%s: FAILED: %s\n", name.c_str(), error.what());
      status = 1;
    }
    std::fflush(stdout);
  }
  return status;
}
