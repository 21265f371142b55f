// When a plan's `Run` takes its scratch memory and gives it back.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <regex>
#include <string>

#include "emitter/plan.h"
#include "ir/text/parse.h"
#include "test/support/status.h"

namespace lora::emitter {
namespace {

using test::Must;

// What `Run` does once it has named X and Y, with each matrix as its name.
std::string RunOf(const std::string& rest) {
  std::string text = Must(
      EmitPlan(Must(ir::Parse("program p v1 (m)\ninput X[m, m]\noutput Y[m, m]" + rest)), "plan"));
  const std::string start = "call.buffers[1];";
  text.erase(0, text.find(start) + start.size());
  text.erase(text.find("return cudaSuccess;"));
  text = std::regex_replace(text, std::regex(R"(\{(\w+), m, m, (m, 1|1, m)\})"), "$1");
  text = std::regex_replace(
      text, std::regex(R"(if \(const cudaError_t error = (.*)\) return error)"), "$1");
  return std::regex_replace(text, std::regex(R"(call\.host->|float\* const )"), "");
}

TEST(Scratch, LastsFromTheFirstStepThatTouchesItToTheLast) {
  EXPECT_EQ(RunOf(R"(
    scratch P[m, m]
    scratch Q[m, m]
    scratch unused[m, m]
    scratch R[m, m]
    library one {
      map P = X + X'
    }
    library two {
      map Q = P + X
    }
    library three {
      map R = Q + X
    }
    library four {
      map Y = Q + R
    })"),
            R"(
  P = Allocate(m * m);
  Add(P, X, X);
  Q = Allocate(m * m);
  Add(Q, P, X);
  Release(P);
  R = Allocate(m * m);
  Add(R, Q, X);
  Add(Y, Q, R);
  Release(Q);
  Release(R);
  )");
}

TEST(Scratch, OutlastsAKernelThatOnlyBranchesOnIt) {
  EXPECT_EQ(RunOf(R"(
    scratch P[m, m]
    library one {
      map P = X + X'
    }
    kernel two warps 1 {
      register value[1:1, 32:1 lane]
      for i < m blocks {
        for t < 32 threads {
          let set = P[i]
          if set {
            value[0] = 0
            store(Y[i], value[0])
          }
        }
      }
    })"),
            R"(
  P = Allocate(m * m);
  Add(P, X, X);
  two_kernel<<<dim3(m), 32, 0, call.stream>>>(Y, P);
  cudaGetLastError();
  Release(P);
  )");
}

// Were R allocated at its own step, it could get the memory of P while `two` still reads that.
TEST(Scratch, OfTheSecondStreamLastsFromTheForkToTheJoin) {
  EXPECT_EQ(RunOf(R"(
    scratch P[m, m]
    scratch Q[m, m]
    scratch R[m, m]
    library one {
      map P = X + X'
      map Q = X + X'
    }
    library two {
      map Y = P + Q
    }
    library three beside 1 {
      map R = Q + X
    }
    library four {
      map Y = Y + R
    })"),
            R"(
  P = Allocate(m * m);
  Q = Allocate(m * m);
  Add(P, X, X);
  Add(Q, X, X);
  R = Allocate(m * m);
  Fork();
  Add(Y, P, Q);
  Release(P);
  Branch();
  Add(R, Q, X);
  EndBranch();
  Join();
  Release(Q);
  Add(Y, Y, R);
  Release(R);
  )");
}

TEST(Scratch, SmallBuffersThatAStepZeroesShareAnAllocationAndAFill) {
  EXPECT_EQ(RunOf(R"(
    scratch rows[m:1, 1:0]
    scratch P[m, m]
    scratch top[1:0, 1:0]
    scratch flag[1:0, 1:0]
    library clear {
      zero top
      zero P
      zero rows
      zero flag
    }
    library one {
      map Y = P + X
    }
    library again {
      zero top
    })"),
            R"(
  rows = Allocate((m + 3) / 4 * 4 + 4 + 1);
  top = rows + (m + 3) / 4 * 4;
  flag = top + 4;
  P = Allocate(m * m);
  cudaMemsetAsync(P, 0, m * m * 4, call.stream);
  cudaMemsetAsync(rows, 0, ((m + 3) / 4 * 4 + 4 + 1) * 4, call.stream);
  Add(Y, P, X);
  Release(P);
  cudaMemsetAsync(top, 0, 4, call.stream);
  Release(rows);
  )");
}

TEST(Scratch, ThatOnlyAMaskedStepTouchesIsAllocatedUnderItsMask) {
  EXPECT_EQ(RunOf(R"(
    scratch flags[2, 3]
    scratch before[m, m]
    scratch inside[m, m]
    scratch after[m, m]
    library one {
      zero flags
      map before = X + X'
    }
    library two {
      only where flags
      map inside = before + X
      map after = inside + X
    }
    library three {
      map Y = after + X
    })"),
            R"(
  flags = Allocate(6);
  before = Allocate(m * m);
  cudaMemsetAsync(flags, 0, 24, call.stream);
  Add(before, X, X);
  after = Allocate(m * m);
  if (AnySet(flags, 6)) {
    inside = Allocate(m * m);
    Add(inside, before, X);
    Add(after, inside, X);
    Release(inside);
  }
  Release(flags);
  Release(before);
  Add(Y, after, X);
  Release(after);
  )");
}

TEST(Scratch, OfAMaskedStepOnTheSecondStreamComesBeforeTheFork) {
  EXPECT_EQ(RunOf(R"(
    scratch P[m, m]
    library one {
      map Y = X + X'
    }
    library two beside 1 {
      only where X
      map P = X + X'
    })"),
            R"(
  P = Allocate(m * m);
  Fork();
  Add(Y, X, X);
  if (AnySet(X, m * m)) {
    Branch();
    Add(P, X, X);
    EndBranch();
  }
  Join();
  Release(P);
  )");
}

}  // namespace
}  // namespace lora::emitter
