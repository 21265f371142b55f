#include "profiler/gpu/worker_pool.h"

#include <cstdlib>
#include <future>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "ir/status.h"

namespace lora::profiler {
namespace {

using Started = absl::StatusOr<std::unique_ptr<WorkerClient>>;

// What CUDA_VISIBLE_DEVICES calls the visible GPU at `place`: an index, or a UUID.
std::string NameOf(int place) {
  const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::vector<std::string> names = absl::StrSplit(chosen == nullptr ? "" : chosen, ',');
  return chosen != nullptr && place < std::ssize(names) ? names[place] : absl::StrCat(place);
}

// The worker on the first GPU is shown all of them, and so can list them.
Started StartOn(int place, const std::filesystem::path& program, const WorkFolder& folder) {
  WorkerOptions options{.arguments = {program}};
  LORA_ASSIGN_OR_RETURN(options.folder, folder.Subfolder(absl::StrCat("worker-", place)));
  if (place > 0) options.gpu = NameOf(place);
  return WorkerClient::Start(std::move(options));
}

// Equal for workers whose times can be compared. Slices of one model differ in their SMs.
std::string KindOf(const protocol::Hello& hello) {
  return absl::StrCat(hello.gpu, " (", hello.sms, " SMs, timed by ", hello.timer, ")");
}

absl::Status CheckAlike(const Started& other, const protocol::Hello& first) {
  LORA_RETURN_IF_ERROR(other.status());
  const std::string kind = KindOf((*other)->hello());
  if (kind == KindOf(first)) return absl::OkStatus();
  return Refusal("times on its ", kind, " cannot be compared with those on the ", KindOf(first),
                 ". To tune for it instead, name it first in CUDA_VISIBLE_DEVICES.");
}

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerPool>> WorkerPool::Start(const std::filesystem::path& program,
                                                              std::vector<int> gpus,
                                                              const WorkFolder& folder) {
  std::vector<std::future<Started>> others;
  const auto start_others = [&] {
    for (size_t i = 1; i < gpus.size(); ++i) {
      others.push_back(std::async(
          std::launch::async, [&, place = gpus[i]] { return StartOn(place, program, folder); }));
    }
  };
  start_others();
  LORA_ASSIGN_OR_RETURN(auto first, StartOn(gpus.empty() ? 0 : gpus[0], program, folder));
  std::unique_ptr<WorkerPool> pool(new WorkerPool);
  pool->hello_ = first->hello();
  pool->idle_.push_back(std::move(first));
  if (gpus.empty()) {
    for (int place = 0; place < std::ssize(pool->hello_.visible); ++place) gpus.push_back(place);
    start_others();
  }

  std::vector<std::string> lines;
  if (!pool->hello_.notice.empty()) lines.push_back(pool->hello_.notice);
  for (size_t i = 0; i < others.size(); ++i) {
    Started other = others[i].get();
    if (const absl::Status alike = CheckAlike(other, pool->hello_); alike.ok()) {
      pool->idle_.push_back(*std::move(other));
    } else {
      lines.push_back(absl::StrCat("GPU ", NameOf(gpus[i + 1]), " is left out: ", alike.message()));
    }
  }
  pool->size_ = static_cast<int>(pool->idle_.size());
  if (pool->size_ > 1) lines.push_back(absl::StrCat("Measuring on ", pool->size_, " GPUs."));
  pool->notice_ = absl::StrJoin(lines, "\n");
  return pool;
}

absl::StatusOr<protocol::Reply> WorkerPool::Ask(protocol::Request request,
                                                const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (!returned_.wait(lock, stop, [&] { return !idle_.empty(); })) {
    return absl::CancelledError("abandoned");
  }
  std::unique_ptr<WorkerClient> worker = std::move(idle_.front());
  idle_.pop_front();

  lock.unlock();
  absl::StatusOr<protocol::Reply> reply = worker->Ask(std::move(request), stop);
  lock.lock();

  idle_.push_back(std::move(worker));
  returned_.notify_all();
  return reply;
}

}  // namespace lora::profiler
