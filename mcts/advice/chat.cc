// One question to a server that speaks OpenAI's protocol of chat completions.

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "ir/status.h"
#include "mcts/advice/adviser.h"
#include "mcts/report/plain_text.h"
#include "profiler/compile/process.h"
#include "profiler/compile/work_folder.h"
#include "profiler/wire.h"

namespace lora::mcts {
namespace {

using Json = nlohmann::json;
using profiler::protocol::ToLine;

constexpr char kRoute[] = "/chat/completions";
constexpr absl::Duration kPatience = absl::Minutes(3);

constexpr size_t kMostBytes = 1 << 20;
constexpr size_t kComplaintWidth = 200;

// Reads three lines of settings, and answers with the reply's body and then a line with its status.
// --disable, since a .curlrc may ask for a trace of the headers.
constexpr char kCurl[] = R"(head -n 3 <&3 | curl --disable --config - --silent --show-error \
  --globoff --proto =http,https --header 'Content-Type: application/json' \
  --write-out '\n%{http_code}\n' | { head -c "$0"; echo; } >&3)";

struct Endpoint {
  std::string url;
  std::string model;
  std::string key;
};

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(absl::StripAsciiWhitespace(value == nullptr ? "" : value));
}

// curl quotes its settings as JSON does.
std::string SettingsFor(const Endpoint& endpoint, const std::string& prompt) {
  Json request = {{"messages", Json::array({{{"role", "user"}, {"content", prompt}}})}};
  if (!endpoint.model.empty()) request["model"] = endpoint.model;
  const std::string bearer = endpoint.key.empty() ? "" : " Bearer " + endpoint.key;
  return absl::StrCat("url = ", ToLine(endpoint.url),
                      "\nheader = ", ToLine("Authorization:" + bearer),
                      "\ndata-binary = ", ToLine(ToLine(request)));
}

absl::StatusOr<std::string> ContentOf(const std::string& status, const std::string& body) {
  if (status != "200") {
    const char* advice = status == "401" || status == "403" ? "; check LORA_MCTS_LLM_KEY"
                         : status == "404" ? "; check LORA_MCTS_LLM_URL and LORA_MCTS_LLM_MODEL"
                                           : "";
    return Refusal("its server answers with HTTP status ", status, advice);
  }
  try {
    return Json::parse(body).at("choices").at(0).at("message").at("content").get<std::string>();
  } catch (const Json::exception&) {
    return Refusal("its server's answer is not a chat completion");
  }
}

absl::StatusOr<std::string> Ask(const Endpoint& endpoint, const std::filesystem::path& work_dir,
                                const std::string& prompt, const std::stop_token& stop) {
  LORA_ASSIGN_OR_RETURN(const auto folder, profiler::WorkFolder::Create(work_dir));
  LORA_ASSIGN_OR_RETURN(
      const auto curl,
      profiler::Process::Start({.arguments = {"/bin/sh", "-c", kCurl, absl::StrCat(kMostBytes)},
                                .folder = folder->path(),
                                .channel = 3}));
  const absl::Time deadline = absl::Now() + kPatience;
  curl->WriteLine(SettingsFor(endpoint, prompt)).IgnoreError();  // Its complaint will say more.
  std::string output;
  absl::StatusOr<std::string> line = curl->ReadLine(deadline, stop);
  for (; line.ok(); line = curl->ReadLine(deadline, stop)) absl::StrAppend(&output, *line, "\n");
  if (!absl::IsUnavailable(line.status())) {
    return Refusal("its server has not answered in ", absl::FormatDuration(kPatience));
  }
  if (output.size() > kMostBytes) return Refusal("its server's answer is longer than 1 MiB");
  const std::string complaint(absl::StripAsciiWhitespace(curl->Output()));
  if (!complaint.empty()) return Refusal(OneLine(complaint, kComplaintWidth));
  absl::StripTrailingAsciiWhitespace(&output);
  const size_t status = output.rfind('\n') + 1;
  return ContentOf(output.substr(status), output.substr(0, status));
}

}  // namespace

Chat ChatFromEnvironment(const std::filesystem::path& work_dir) {
  Endpoint endpoint{Variable("LORA_MCTS_LLM_URL"), Variable("LORA_MCTS_LLM_MODEL"),
                    Variable("LORA_MCTS_LLM_KEY")};
  if (endpoint.url.empty()) return nullptr;
  const std::string path = endpoint.url.substr(0, endpoint.url.find('?'));
  const absl::string_view base = absl::StripSuffix(absl::StripSuffix(path, "/"), kRoute);
  endpoint.url = absl::StrCat(base, kRoute, endpoint.url.substr(path.size()));
  return std::bind_front(Ask, endpoint, work_dir);
}

}  // namespace lora::mcts
