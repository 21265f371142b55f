// The interpreter on named barriers, mbarriers, TMA and `wgmma`.

#include <numeric>
#include <string>

#include "absl/strings/str_cat.h"
#include "ir/interpreter/interpret.h"
#include "test/support/programs.h"

namespace lora::ir {
namespace {

using test::FailsWith;
using test::IsOk;
using test::Must;

// Runs `consumers` as the threads t below 128, and `producer` as thread 128. The mbarrier `full`
// takes one arrival, and `empty` four. X[i] is i.
absl::StatusOr<Tensors> RunRoles(const std::string& producer, const std::string& consumers) {
  const Program program =
      Must(Parse(absl::StrCat(R"(program p v1 ()
    input X[8, 40]
    output Y[1, 128]
    step clear {
      zero Y
    }
    kernel k warps 4 producers 1 {
      shared s[64, 32] swizzle(3, 2, 5) stages 2 at 0
      shared full[1, 2] at 16384
      shared empty[1, 2] at 16392
      register r[1, 32]
      for t < 160 threads {
        if t == 0 {
          mbarrier.init(full[0], 1)
          mbarrier.init(empty[0], 4)
        }
        barrier()
        if t == 128 {
  )",
                              producer, "\n}\nif t < 128 {\n", consumers, "\n}\n}\n}")));
  std::vector<float> x(320);
  std::iota(x.begin(), x.end(), 0.0f);
  return Interpret(program, {}, {{"X", x}});
}

constexpr char kFill[] = "mbarrier.expect(full[0], 8192)\ntma.load(full[0], s[0], X[0], 12, 6)\n";
constexpr char kAwait[] = "mbarrier.wait(full[0], 0)\n";
constexpr char kMultiply[] =
    "wgmma.fence()\nwgmma.m64n64k8.tf32(r[0], s[0], 0, s[0], 0, 1)\nwgmma.commit()\n";
constexpr char kFence[] = "fence.async()\n";

TEST(Signals, TmaSwizzlesItsBoxAndFillsItUpWithZeros) {
  const Tensors outputs =
      Must(RunRoles(kFill, absl::StrCat(kAwait, "load(r[0], s[t])\nstore(Y[t], r[0])")));
  const std::vector<float>& y = outputs.at("Y");
  EXPECT_EQ(y[0], 6 * 40 + 12);
  EXPECT_EQ(y[27], 6 * 40 + 39);
  EXPECT_EQ(y[28], 0);                // Past the line's end.
  EXPECT_EQ(y[32 + 4], 7 * 40 + 12);  // The second line's first two runs have changed places.
  EXPECT_EQ(y[32], 7 * 40 + 16);
  EXPECT_EQ(y[64], 0);  // Past the last line.
}

TEST(Signals, AStageIsRefilledOnlyAfterEveryWarpHasFinishedWithIt) {
  const std::string refill = absl::StrCat(kFill, "mbarrier.wait(empty[0], 0)\n", kFill);
  const auto consume = [&](const char* after) {
    return RunRoles(refill, absl::StrCat(kAwait, kMultiply, after));
  };
  EXPECT_THAT(consume("wgmma.wait(0)\nmbarrier.arrive(empty[0])"), IsOk());
  EXPECT_THAT(consume("mbarrier.arrive(empty[0])\nwgmma.wait(0)"),
              FailsWith("race in shared memory"));
  // The first warp arrives for the second, which is not the last to read.
  EXPECT_THAT(consume(R"(wgmma.wait(0)
    if t < 32 {
      mbarrier.arrive(empty[0])
    }
    if t / 32 == 1 {
    } else {
      mbarrier.arrive(empty[0])
    })"),
              FailsWith("thread 128 writes s[0], which thread 32 read"));
}

TEST(Signals, AStageThatThreadsHaveReadIsRefilledOnlyAfterEachOnesFence) {
  const std::string refill = absl::StrCat(kFill, "mbarrier.wait(empty[0], 0)\n", kFill);
  const auto consume = [&](const auto&... calls) {
    return RunRoles(refill, absl::StrCat(kAwait, calls...));
  };
  constexpr char kRead[] = "load(r[0], s[t])\n";
  constexpr char kRelease[] = "mbarrier.arrive(empty[0])\n";
  const auto unfenced = FailsWith(
      "no proxy fence: thread 128 writes s[0] through the async proxy, which thread 0 read");
  EXPECT_THAT(consume(kRead, kFence, kRelease), IsOk());
  EXPECT_THAT(consume(kRead, kRelease), unfenced);
  EXPECT_THAT(consume(kFence, kRead, kRelease), unfenced);
  EXPECT_THAT(consume(kRead, kRelease, kFence), unfenced);
  EXPECT_THAT(consume(kRead, kMultiply, "wgmma.wait(0)\n", kRelease), unfenced);
  EXPECT_THAT(consume(kRead, "if t % 32 == 0 {\n", kFence, "}\n", kRelease),
              FailsWith("which thread 1 read and did not fence"));
}

TEST(Signals, WhatThreadsWriteReachesTheAsyncProxyOnlyAfterAFence) {
  const auto multiply_after = [](const auto&... calls) {
    return RunRoles("",
                    absl::StrCat(calls..., "barrier.meet(1, 128)\n", kMultiply, "wgmma.wait(0)"));
  };
  constexpr char kStore[] = "store(s[t], r[0])\n";
  constexpr char kCopy[] = "cp.async.b32(s[t], X[t], 1)\ncp.async.commit()\n";
  constexpr char kLand[] = "cp.async.wait(0)\n";
  const auto unfenced = FailsWith("reads s[0] through the async proxy, which thread 0 wrote");
  EXPECT_THAT(multiply_after(kStore, kFence), IsOk());
  EXPECT_THAT(multiply_after(kStore), unfenced);
  EXPECT_THAT(multiply_after(kCopy, kLand, kFence), IsOk());
  EXPECT_THAT(multiply_after(kCopy, kFence, kLand), unfenced);
  EXPECT_THAT(RunRoles(absl::StrCat("store(s[5], r[0])\n", kFill), ""),
              FailsWith("writes s[5] through the async proxy, which thread 128 wrote"));
  EXPECT_THAT(RunRoles(absl::StrCat("store(s[5], r[0])\n", kFence, kFill), ""), IsOk());
}

TEST(Signals, SumsArePoisonUntilTheirWait) {
  const std::string start = absl::StrCat(kAwait, "for i < 32 unrolled {\nr[i] = 0\n}\n", kMultiply);
  EXPECT_THAT(RunRoles(kFill, start + "wgmma.wait(0)\nstore(Y[t], r[0])"), IsOk());
  EXPECT_THAT(RunRoles(kFill, start + "store(Y[t], r[0])\nwgmma.wait(0)"), FailsWith("poisoned"));
}

TEST(Signals, AWgmmaContinuesTheSumsInFlightOrStartsThemAfresh) {
  const auto first_sum = [](int accumulate, const char* commit) {
    return RunRoles(kFill, absl::StrCat(kAwait, "wgmma.fence()\n",
                                        "wgmma.m64n64k8.tf32(r[0], s[0], 0, s[0], 0, 0)\n",
                                        "wgmma.m64n64k8.tf32(r[0], s[0], 2, s[0], 2, ", accumulate,
                                        ")\n", commit, "wgmma.wait(0)\nstore(Y[t], r[0])"));
  };
  const auto squares = [](int from, int to) {
    float sum = 0;
    for (int k = from; k < to; ++k) sum += static_cast<float>((252 + k) * (252 + k));
    return sum;
  };
  EXPECT_EQ(Must(first_sum(1, "wgmma.commit()\n")).at("Y")[0], squares(0, 16));
  EXPECT_EQ(Must(first_sum(0, "wgmma.commit()\n")).at("Y")[0], squares(8, 16));
  EXPECT_THAT(first_sum(1, ""), FailsWith("still in flight"));
}

TEST(Signals, ANamedBarrierOrdersOnlyThoseWhoWaitAtIt) {
  const auto exchange = [](const char* first_half, const char* second_half) {
    return RunRoles("", absl::StrCat("r[0] = 0\nif t < 64 {\nstore(s[t], r[0])\n", first_half,
                                     "(1, 128)\n} else {\n", second_half,
                                     "(1, 128)\nload(r[0], s[t - 64])\n}"));
  };
  EXPECT_THAT(exchange("barrier.signal", "barrier.meet"), IsOk());
  EXPECT_THAT(exchange("barrier.meet", "barrier.signal"),
              FailsWith("thread 64 reads s[0], which thread 0 wrote"));
}

TEST(Signals, MistakesAreNamed) {
  EXPECT_THAT(
      RunRoles("mbarrier.expect(full[0], 4096)\ntma.load(full[0], s[0], X[0], 0, 0)", kAwait),
      FailsWith("deadlock: thread 0 waits at mbarrier.wait #1, but thread 128 has finished"));
  EXPECT_THAT(RunRoles("tma.load(full[0], s[0], X[0], 2, 0)", ""),
              FailsWith("misaligned: thread 128 copies a box from 2 on"));
  EXPECT_THAT(RunRoles("tma.load(full[0], s[32], X[0], 0, 0)", ""),
              FailsWith("not on a boundary of 1024 bytes"));
  EXPECT_THAT(RunRoles("tma.load(full[0], s[2304], X[0], 0, 0)", ""), FailsWith("out of bounds"));
  EXPECT_THAT(RunRoles("tma.load(full[0], empty[0], X[0], 0, 0)", ""),
              FailsWith("`empty` is not made of dense boxes"));
  EXPECT_THAT(RunRoles("mbarrier.expect(full[0], 4)\nmbarrier.expect(full[0], 4)", ""),
              FailsWith("has had all its arrivals"));
  EXPECT_THAT(RunRoles("mbarrier.wait(s[0], 0)", ""), FailsWith("which is not initialised"));
  EXPECT_THAT(RunRoles("", "wgmma.m64n64k8.tf32(r[0], s[t / 64 * 2048], 0, s[0], 0, 1)"),
              FailsWith("threads 0 and 64 call wgmma.m64n64k8.tf32 on different tiles"));
  EXPECT_THAT(RunRoles("", absl::StrCat("if t < 96 {\n", kMultiply, "}")),
              FailsWith("but thread 96 has finished"));
  EXPECT_THAT(
      RunRoles("", "wgmma.fence()\nr[0] = 0\nwgmma.m64n64k8.tf32(r[0], s[0], 0, s[0], 0, 1)"),
      FailsWith("thread 0 calls wgmma.m64n64k8.tf32 with no fence"));
  for (const char* advance : {"-2", "520", "9223372036854775807"}) {
    EXPECT_THAT(
        RunRoles("", absl::StrCat("wgmma.m64n64k8.tf32(r[0], s[0], ", advance, ", s[0], 0, 1)")),
        FailsWith("out of bounds"));
  }
  EXPECT_THAT(RunRoles("", "barrier.meet(0, 128)"), FailsWith("there is no named barrier 0"));
}

}  // namespace
}  // namespace lora::ir
