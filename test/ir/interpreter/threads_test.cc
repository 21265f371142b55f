// The interpreter on lowered kernels.

#include <numeric>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "ir/interpreter/interpret.h"
#include "test/support/programs.h"

namespace lora::ir {
namespace {

using test::FailsWith;
using test::IsOk;
using test::Must;
using test::RunOnRandomInputs;
using test::SameBitsAs;

// Runs `body` as thread t of 64 in block b. X[i] is i, and Y starts as zeros. The shared buffer
// `alias` is the second half of `s`.
absl::StatusOr<Tensors> RunThreads(const std::string& body, int blocks = 1) {
  const Program program =
      Must(Parse(absl::StrCat(R"(program p v1 ()
    order o(1, 8, 1)
    input X[1, 256]
    output Y[1, 128]
    step clear {
      zero Y
    }
    kernel k warps 2 {
      shared s[1, 256] at 0
      shared alias[1, 128] at 512
      shared odd[1, 32] at 1028
      register r[1, 4]
      for b < )",
                              blocks, " blocks {\nfor t < 64 threads {\n", body, "\n}\n}\n}")));
  std::vector<float> x(256);
  std::iota(x.begin(), x.end(), 0.0f);
  return Interpret(program, Must(OneChainCase(program, {}, kFma)), {{"X", x}});
}

// Y[t] = value(t) for the 64 threads, then zeros.
Tensors PerThread(int (*value)(int)) {
  std::vector<float> y(128);
  for (int t = 0; t < 64; ++t) y[t] = static_cast<float>(value(t));
  return {{"Y", y}};
}

constexpr char kTensorCoreGemm[] = R"(program gemm v1 (m, n, k)
order main(m, k, n)
assume m % 16 == 0 && n % 8 == 0
input A[m, k]
input B[k, n]
output C[m, n]
kernel main warps 1 {
  shared a_tile[16, 8] stages 2 at 0
  shared b_tile[8, 8] stages 2 at 1024
  register a[1, 4]
  register b[1, 2]
  register c[1, 4]
  for bm < m / 16 blocks {
    let row = bm * 16
    for bn < n / 8 blocks {
      for t < 32 threads {
        for i < 4 unrolled {
          c[i] = 0
        }
        for kt < (k + 7) / 8 + 1 {
          barrier() // release
          for i < 4 unrolled {
            let at = kt * 8 + t % 8
            cp.async.b32(a_tile[kt % 2 * 128 + i * 32 + t], A[(row + i * 4 + t / 8) * k + at], at < k)
          }
          for i < 2 unrolled {
            let at = kt * 8 + i * 4 + t / 8
            cp.async.b32(b_tile[kt % 2 * 64 + i * 32 + t], B[at * n + bn * 8 + t % 8], at < k)
          }
          cp.async.commit()
          cp.async.wait(1) // wait
          barrier() // publish
          if 0 < kt {
            for i < 4 unrolled {
              load(a[i], a_tile[(kt - 1) % 2 * 128 + (t / 4 + i % 2 * 8) * 8 + t % 4 + i / 2 * 4])
              a[i] = tf32.even(a[i])
            }
            for i < 2 unrolled {
              load(b[i], b_tile[(kt - 1) % 2 * 64 + (t % 4 + i * 4) * 8 + t / 4])
              b[i] = tf32.even(b[i])
            }
            mma.m16n8k8.tf32(c[0], a[0], b[0])
          }
        }
        cp.async.wait(0) // drain
        for i < 2 unrolled {
          store.b64(C[(row + t / 4 + i * 8) * n + bn * 8 + t % 4 * 2], c[i * 2])
        }
      }
    }
  }
})";

Case TensorCoreCase() {
  return {{{"m", 32}, {"n", 16}, {"k", 21}}, {{"main", Order::OneChain(kTf32Even, 21)}}};
}

TEST(Threads, APipelinedTensorCoreKernelHasTheRootsBits) {
  const Program root = Must(Parse(test::kPlainGemm));
  EXPECT_THAT(RunOnRandomInputs(Must(Parse(kTensorCoreGemm)), TensorCoreCase()),
              SameBitsAs(Must(RunOnRandomInputs(root, TensorCoreCase()))));
}

TEST(Threads, ThatKernelNeedsEachOfItsBarriersAndWaits) {
  const auto without = [](const char* line) {
    const std::string text = absl::StrReplaceAll(kTensorCoreGemm, {{line, ""}});
    return RunOnRandomInputs(Must(Parse(text)), TensorCoreCase());
  };
  EXPECT_THAT(without("barrier() // release"), FailsWith("read with no barrier between"));
  EXPECT_THAT(without("barrier() // publish"), FailsWith("race in shared memory"));
  EXPECT_THAT(without("cp.async.wait(1) // wait"), FailsWith("has a move in flight"));
  EXPECT_THAT(without("cp.async.wait(0) // drain"), FailsWith("still in flight"));
}

TEST(Threads, ExchangeThroughAliasedSharedMemory) {
  EXPECT_THAT(RunThreads(R"(load(r[0], X[t])
    store(s[128 + t], r[0])
    barrier()
    load(r[1], alias[63 - t])
    store(Y[t], r[1]))"),
              SameBitsAs(PerThread([](int t) { return 63 - t; })));
}

TEST(Threads, FollowLoopsBranchesAndOrders) {
  EXPECT_THAT(RunThreads(R"(r[0] = 0
    if t % 2 == 0 {
      for i < t {
        load.b64(r[2], X[2])
        fma(r[0], r[2], r[3])
      }
    } else {
      load(r[0], X[o.bounds[2 * o.chains]])
    }
    store(Y[t], r[0]))"),
              SameBitsAs(PerThread([](int t) { return t % 2 == 0 ? 6 * t : 8; })));
}

TEST(Threads, AFalseGuardReadsNothingAndWritesZeros) {
  EXPECT_THAT(RunThreads(R"(cp.async.b128(s[t * 4], X[t * 8], t < 32)
    cp.async.commit()
    cp.async.wait(0)
    load(r[0], s[t * 4 + 3])
    store(Y[t], r[0]))"),
              SameBitsAs(PerThread([](int t) { return t < 32 ? t * 8 + 3 : 0; })));
}

TEST(Threads, OrderedAccessesAreNoRace) {
  EXPECT_THAT(RunThreads("load(r[0], Y[b * 64 + t])\nstore(Y[b * 64 + t], r[0])", 2), IsOk());
  EXPECT_THAT(RunThreads("load(r[0], Y[0])\nload(r[0], s[0])", 2), IsOk());
  EXPECT_THAT(RunThreads("load(r[0], Y[63 - t])\nbarrier()\nstore(Y[t], r[0])"), IsOk());
}

struct Diagnosis {
  const char* name;
  const char* body;
  const char* words;
  int blocks = 1;
};

const Diagnosis kDiagnoses[] = {
    {"ReadAfterWrite", "store(s[t], r[0])\nload(r[0], s[0])",
     "step k, block b = 0: race in shared memory: thread 1 reads s[0], which thread 0 wrote with "
     "no barrier between"},
    {"WriteAfterRead", "load(r[0], s[t + 1])\nstore(s[t], r[0])",
     "thread 1 writes s[1], which thread 0 read"},
    {"WriteByTheLastOfManyReaders", "load(r[0], s[0])\nif t == 63 {\nstore(s[0], r[0])\n}",
     "thread 63 writes s[0], which thread 62 read"},
    {"WriteAfterWrite", "store(s[t / 2], r[0])", "thread 1 writes s[0], which thread 0 wrote"},
    {"RaceThroughAnAlias", "store(s[128 + t], r[0])\nload(r[0], alias[0])",
     "thread 1 reads alias[0], which thread 0 wrote"},
    {"GlobalRaceOfThreads", "store(Y[0], r[0])", "race in global memory: thread 1 writes Y[0]"},
    {"GlobalRaceOfBlocks", "barrier()\nstore(Y[t], r[0])",
     "block b = 1: race in global memory: thread 0 writes Y[0], which thread 0 of block 0 wrote",
     2},
    {"WriteOfWhatAnotherBlockRead",
     "load(r[0], Y[0])\nbarrier()\nif b == 1 && t == 0 {\nstore(Y[0], r[0])\n}", "of block 0 read",
     2},
    {"ReadBeforeOwnWait", "cp.async.b32(s[t], X[t], 1)\ncp.async.commit()\nload(r[0], s[t])",
     "thread 0 reads s[0], which thread 0 has a move in flight to"},
    {"WaitWithoutCommit", "cp.async.b32(s[t], X[t], 1)\ncp.async.wait(0)\nload(r[0], s[t])",
     "has a move in flight"},
    {"BarrierBeforeTheWaitOnly",
     "cp.async.b32(s[t], X[t], 1)\ncp.async.commit()\nbarrier()\ncp.async.wait(0)\n"
     "load(r[0], s[0])",
     "thread 1 reads s[0], which thread 0 wrote with no barrier"},
    {"MoveInFlightAtExit", "cp.async.b32(s[t], X[t], 1)\ncp.async.commit()\ncp.async.wait(1)",
     "thread 0 exits with its move to s[0] still in flight"},
    {"NegativeWait", "cp.async.wait(-1)", "cannot leave -1 groups pending"},
    {"DifferentBarriers", "if t < 40 {\nbarrier()\n} else {\nbarrier()\n}",
     "deadlock: thread 0 waits at barrier #1, but thread 40 waits at barrier #2"},
    {"BarrierThatSomeSkip", "if t < 32 {\nbarrier()\n}",
     "deadlock: thread 0 waits at barrier #1, but thread 32 has finished"},
    {"WarpThatDiverges", "if t < 48 {\nmma.m16n8k8.tf32(r[0], r[0], r[0])\n}",
     "thread 32 waits at mma.m16n8k8.tf32 #1, but thread 48 has finished"},
    {"GlobalOutOfBounds", "load.b128(r[0], X[t * 4 + 4])",
     "out of bounds: thread 63 calls load.b128 on X[256], and it has 256 elements"},
    {"SharedOutOfBounds", "load(r[0], alias[t - 1])", "thread 0 calls load on alias[-1]"},
    {"RegisterOutOfBounds", "load.b64(r[3], X[0])", "on r[3], and it has 4 elements"},
    {"MisalignedIndex", "load.b128(r[0], X[t * 2])",
     "misaligned: thread 1 calls load.b128 on X[2], which is not on a boundary of 16 bytes"},
    {"MisalignedBuffer", "load.b64(r[0], odd[0])", "misaligned: thread 0 calls load.b64 on odd[0]"},
    {"NegativeDividend", "r[(t - 1) % 4] = 0", "`(t - 1) % 4` divides -1 by 4"},
    {"ZeroDivisor", "r[1 / t] = 0", "`1 / t` divides 1 by 0"},
    {"TableOutOfBounds", "let x = o.bounds[t]", "there is no entry 3"},
    {"FreshRegisters", "if b == 0 {\nr[0] = 0\n}\nstore(Y[b * 64 + t], r[0])",
     "Y[0, 64] is poisoned", 2},
    {"FreshSharedMemory",
     "r[0] = 0\nif b == 0 {\nstore(s[t], r[0])\n}\nload(r[0], s[t])\n"
     "store(Y[b * 64 + t], r[0])",
     "Y[0, 64] is poisoned", 2},
};

void PrintTo(const Diagnosis& diagnosis, std::ostream* out) { *out << diagnosis.name; }

class ThreadsReport : public testing::TestWithParam<Diagnosis> {};

TEST_P(ThreadsReport, TheCause) {
  EXPECT_THAT(RunThreads(GetParam().body, GetParam().blocks), FailsWith(GetParam().words));
}

INSTANTIATE_TEST_SUITE_P(Each, ThreadsReport, testing::ValuesIn(kDiagnoses),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lora::ir
