// The compiler with the real nvcc, and the processes and folders under it.

#include "profiler/compile/compiler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>

#include "absl/strings/match.h"
#include "profiler/compile/disk_room.h"
#include "test/profiler/scratch.h"
#include "test/support/status.h"

namespace lora::profiler {
namespace {

namespace fs = std::filesystem;
using test::Eventually;
using test::Must;
using test::ProcessesIn;
using testing::HasSubstr;

constexpr char kSpilling[] = R"(
__global__ void spills(float* p, int n) {
  float table[100] = {};
  for (int i = 0; i < n; ++i) table[int(p[i])] += i;
  p[0] = table[n];
})";

// Keeps the device compiler busy for minutes.
constexpr char kEndless[] = R"(
template <int N> __device__ __forceinline__ float f(float x) {
  if constexpr (N == 0) return __sinf(x); else return f<N - 1>(f<N - 1>(x));
}
__global__ void endless(float* p) { *p = f<19>(*p); })";

class CompilerTest : public testing::Test {
 protected:
  std::unique_ptr<Compiler> Make(const CompilerOptions& options) const {
    return Must(Compiler::Create(*folder_, options));
  }

  bool AllEnd() const {
    return Eventually([&] { return ProcessesIn(scratch_.path()).empty(); });
  }

  const test::Scratch scratch_;
  const std::unique_ptr<WorkFolder> folder_ = Must(WorkFolder::Create(scratch_.path()));
};

TEST_F(CompilerTest, CompilesATextOnceAndReportsItsKernels) {
  const auto compiler = Make({.arch = 86});
  EXPECT_THAT(compiler->version(), testing::MatchesRegex("nvcc [0-9]+\\.[0-9]+\\.[0-9]+"));
  auto concurrent = std::async(std::launch::async, [&] { return compiler->Compile(kSpilling); });
  const Compiled compiled = Must(compiler->Compile(kSpilling));
  ASSERT_FALSE(compiled.failure) << compiled.failure->detail;
  EXPECT_TRUE(fs::exists(compiled.binary));
  EXPECT_EQ(Must(concurrent.get()).binary, compiled.binary);
  EXPECT_EQ(Must(compiler->Compile(kSpilling)).binary, compiled.binary);

  ASSERT_EQ(compiled.kernels.size(), 1);
  EXPECT_THAT(compiled.kernels[0].name, HasSubstr("spills"));
  EXPECT_GT(compiled.kernels[0].registers, 0);
  EXPECT_EQ(compiled.kernels[0].local_bytes, 400);
}

TEST_F(CompilerTest, HopperHasItsOwnInstructions) {
  constexpr char kText[] = R"(__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); })";
  EXPECT_FALSE(Must(Make({.arch = 90, .loadable = false})->Compile(kText)).failure);
  const Compiled older = Must(Make({.arch = 86, .loadable = false})->Compile(kText));
  ASSERT_TRUE(older.failure);
  EXPECT_EQ(older.failure->verdict, Verdict::kCompileError);
  EXPECT_THAT(older.failure->detail, HasSubstr("wgmma.fence"));
}

TEST_F(CompilerTest, AnArchitectureThatItLacksIsNotTheCandidatesFault) {
  EXPECT_THAT(Make({.arch = 11})->Compile(kSpilling), test::FailsWith("compute_11"));
}

TEST_F(CompilerTest, GivesUpInTime) {
  const Compiled compiled =
      Must(Make({.arch = 86, .timeout = absl::Milliseconds(500)})->Compile(kEndless));
  ASSERT_TRUE(compiled.failure);
  EXPECT_EQ(compiled.failure->verdict, Verdict::kTimeout);
  EXPECT_TRUE(AllEnd());
}

TEST_F(CompilerTest, CompilesAgainWhatWasAbandoned) {
  const auto compiler = Make({.arch = 86, .loadable = false});
  const std::stop_source stop;
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(compiler->Compile(kSpilling, stop.get_token()).status()));
  EXPECT_EQ(Must(compiler->Compile(kSpilling)).kernels.size(), 1);
}

TEST_F(CompilerTest, AKilledRunLeavesNoProcessAndALaterOneRemovesItsFiles) {
  const test::Scratch tmp;
  const pid_t run = fork();
  ASSERT_GE(run, 0);
  if (run == 0) {
    setenv("TMPDIR", tmp.path().c_str(), /*overwrite=*/1);
    const auto own = Must(WorkFolder::Create(scratch_.path()));
    Must(Compiler::Create(*own, {.arch = 86}))->Compile(kEndless).IgnoreError();
    _exit(0);
  }
  EXPECT_TRUE(Eventually([&] { return absl::StrContains(ProcessesIn(scratch_.path()), "cicc"); }));
  kill(run, SIGKILL);
  waitpid(run, nullptr, 0);
  EXPECT_TRUE(AllEnd()) << ProcessesIn(scratch_.path());
  EXPECT_TRUE(fs::is_empty(tmp.path()));

  const fs::path alive = Must(folder_->Subfolder("alive"));
  fs::create_directories(scratch_.path() / "the user's own/notes");
  const auto entries = [&] { return std::distance(fs::directory_iterator(scratch_.path()), {}); };
  EXPECT_EQ(entries(), 3);
  Must(WorkFolder::Create(scratch_.path()));
  EXPECT_EQ(entries(), 2);
  EXPECT_TRUE(fs::exists(alive));
  EXPECT_TRUE(fs::exists(scratch_.path() / "the user's own/notes"));
}

TEST_F(CompilerTest, BelievesACompilerThatSaysItRanOutOfRoom) {
  EXPECT_THAT(CheckRoom(scratch_.path(), "error: expected a `;`"), test::IsOk());
  EXPECT_THAT(CheckRoom(scratch_.path(), "fatal error: closing a.ii: Disk quota exceeded"),
              test::FailsWith(scratch_.path().string() + ": Disk quota exceeded"));
}

TEST_F(CompilerTest, NamesAWorkFolderThatCannotBeMade) {
  EXPECT_THAT(WorkFolder::Create(scratch_.Script("file", "") / "work"),
              test::FailsWith("file/work: Not a directory"));
}

}  // namespace
}  // namespace lora::profiler
