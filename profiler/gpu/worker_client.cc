#include "profiler/gpu/worker_client.h"

#include <utility>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "ir/status.h"
#include "profiler/wire.h"

namespace lora::profiler {
namespace {

using nlohmann::json;

absl::Status Garbage(const std::string& line) {
  constexpr size_t kQuoted = 80;
  return absl::InternalError("the worker sent garbage: " +
                             protocol::ToLine(line.substr(0, kQuoted)));
}

// How a worker that has closed its channel ended, with its last words.
absl::Status Obituary(Process& worker) {
  const absl::StatusOr<Exit> exit = worker.Wait(absl::Now() + absl::Seconds(5));
  const std::vector<std::string> lines =
      absl::StrSplit(worker.Output(), '\n', absl::SkipWhitespace());
  return absl::UnavailableError(absl::StrCat("the worker ",
                                             exit.ok() ? exit->description : "closed its channel",
                                             lines.empty() ? "" : ": " + lines.back()));
}

// The next message, unless it is the worker's last.
absl::StatusOr<json> Receive(Process& worker, absl::Duration timeout, const std::stop_token& stop) {
  const absl::StatusOr<std::string> line = worker.ReadLine(absl::Now() + timeout, stop);
  if (absl::IsUnavailable(line.status())) return Obituary(worker);
  if (absl::IsDeadlineExceeded(line.status())) {
    return absl::DeadlineExceededError("no answer within " + absl::FormatDuration(timeout));
  }
  LORA_RETURN_IF_ERROR(line.status());
  json message = json::parse(*line, nullptr, /*allow_exceptions=*/false);
  if (!message.is_object()) return Garbage(*line);
  if (const auto fatal = message.find(protocol::kFatalKey);
      fatal != message.end() && fatal->is_string()) {
    return absl::InternalError(fatal->get<std::string>());
  }
  return message;
}

template <typename Payload>
absl::StatusOr<Payload> Unpack(const json& message, const char* key) {
  try {
    return message.at(key).get<Payload>();
  } catch (const json::exception&) {
    return Garbage(protocol::ToLine(message));
  }
}

bool Answers(const protocol::Reply& reply, const protocol::Request& request) {
  if (reply.results.size() != request.plans.size()) return false;
  if (reply.orders.size() != request.instances.size()) return false;
  for (size_t i = 0; i < reply.orders.size(); ++i) {
    const protocol::Instance& asked = request.instances[i];
    if (reply.orders[i].size() != asked.sites.size() + asked.orders.size()) return false;
  }
  return true;
}

absl::Status Explain(const char* context, const absl::Status& cause) {
  if (absl::IsCancelled(cause)) return cause;
  return absl::UnavailableError(absl::StrCat(context, cause.message()));
}

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerClient>> WorkerClient::Start(WorkerOptions options) {
  std::unique_ptr<WorkerClient> client(new WorkerClient(std::move(options)));
  LORA_RETURN_IF_ERROR(client->Launch({}));
  return client;
}

absl::Status WorkerClient::Launch(const std::stop_token& stop) {
  // Each request names its math mode, and nothing may overrule that. The cores are the compilers'.
  Command command{.arguments = options_.arguments,
                  .folder = options_.folder,
                  .environment = {{"NVIDIA_TF32_OVERRIDE", ""},
                                  {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", ""},
                                  {"OMP_NUM_THREADS", "1"}},
                  .channel = protocol::kChannel};
  if (options_.gpu) command.environment["CUDA_VISIBLE_DEVICES"] = *options_.gpu;
  LORA_ASSIGN_OR_RETURN(std::unique_ptr<Process> process, Process::Start(command));
  LORA_ASSIGN_OR_RETURN(const json message, Receive(*process, options_.library_timeout, stop));
  LORA_ASSIGN_OR_RETURN(hello_, Unpack<protocol::Hello>(message, protocol::kHelloKey));
  if (hello_.version != protocol::kVersion) {
    return Refusal("the worker speaks version ", hello_.version, " of the protocol, not ",
                   protocol::kVersion, "; build it again");
  }
  process_ = std::move(process);
  plans_loaded_ = 0;
  return absl::OkStatus();
}

absl::StatusOr<protocol::Reply> WorkerClient::Exchange(const protocol::Request& request,
                                                       std::optional<size_t>& suspect,
                                                       bool& counting,
                                                       const std::stop_token& stop) {
  if (!process_->WriteLine(protocol::ToLine(request)).ok()) return Obituary(*process_);
  absl::Duration timeout = options_.library_timeout;
  while (true) {
    LORA_ASSIGN_OR_RETURN(const json message, Receive(*process_, timeout, stop));
    if (!message.contains(protocol::kRunningKey)) {
      LORA_ASSIGN_OR_RETURN(auto reply, Unpack<protocol::Reply>(message, protocol::kReplyKey));
      if (!Answers(reply, request)) return Garbage(protocol::ToLine(message));
      return reply;
    }
    LORA_ASSIGN_OR_RETURN(const int running, Unpack<int>(message, protocol::kRunningKey));
    const bool is_plan = running >= 0 && std::cmp_less(running, request.plans.size());
    if (is_plan) suspect = running;
    timeout = is_plan ? options_.plan_timeout : options_.library_timeout;
    counting = running == protocol::kCounters && request.counters_from > 0;
    if (counting) timeout = options_.counters_timeout;
  }
}

absl::StatusOr<protocol::Reply> WorkerClient::AskWithoutCounters(protocol::Request request,
                                                                 const std::stop_token& stop) {
  request.counters_from = 0;
  LORA_ASSIGN_OR_RETURN(protocol::Reply reply, Ask(std::move(request), stop));
  for (Result& result : reply.results) {
    if (result.verdict == Verdict::kPassed) result.detail = counters_denial_;
  }
  return reply;
}

absl::StatusOr<protocol::Reply> WorkerClient::Ask(protocol::Request request,
                                                  const std::stop_token& stop) {
  if (request.counters_from > 0 && !counters_denial_.empty()) {
    return AskWithoutCounters(std::move(request), stop);
  }
  if (plans_loaded_ >= options_.most_plans) process_.reset();
  // A worker that fails before any plan has run may have died while idle, so it gets one more try.
  for (bool last_try = false;; last_try = true) {
    if (process_ == nullptr) {
      if (const absl::Status launch = Launch(stop); !launch.ok()) {
        return Explain("cannot replace the GPU worker: ", launch);
      }
    }
    plans_loaded_ += request.plans.size();
    std::optional<size_t> suspect;
    bool counting = false;
    absl::StatusOr<protocol::Reply> reply = Exchange(request, suspect, counting, stop);
    if (reply.ok()) return reply;
    process_.reset();
    const absl::Status cause = reply.status();
    if (absl::IsCancelled(cause) || (!suspect && last_try)) {
      return Explain("the GPU worker fails by itself: ", cause);
    }
    if (counting) {
      counters_denial_ = absl::StrCat("no counters: ", cause.message());
      return AskWithoutCounters(std::move(request), stop);
    }
    if (!suspect) continue;

    request.plans.erase(request.plans.begin() + *suspect);
    protocol::Reply others;
    if (!request.plans.empty()) {
      LORA_ASSIGN_OR_RETURN(others, Ask(request, stop));
    }
    const Verdict verdict = absl::IsDeadlineExceeded(cause) ? Verdict::kTimeout : Verdict::kFault;
    others.results.insert(others.results.begin() + *suspect,
                          Result{verdict, std::string(cause.message())});
    return others;
  }
}

}  // namespace lora::profiler
