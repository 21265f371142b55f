// lora_worker: serves the profiler's requests, one JSON line each, until its channel closes.

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>

#include "profiler/wire.h"
#include "profiler/worker/bench.h"

namespace lora::profiler::worker {
namespace {

void Send(const char* key, const nlohmann::json& payload) {
  dprintf(protocol::kChannel, "%s\n", protocol::ToLine({{key, payload}}).c_str());
}

// Empty at the end of the channel.
std::string ReadLine(std::FILE* channel) {
  std::string line;
  for (int c = std::getc(channel); c != EOF && c != '\n'; c = std::getc(channel)) {
    line += static_cast<char>(c);
  }
  return line;
}

void Serve(std::FILE* channel, bool on_cpu) {
  const auto bench = Bench::Open(on_cpu, [](int plan) { Send(protocol::kRunningKey, plan); });
  Send(protocol::kHelloKey, bench->hello());
  for (std::string line = ReadLine(channel); !line.empty(); line = ReadLine(channel)) {
    Send(protocol::kReplyKey, bench->Serve(nlohmann::json::parse(line).get<protocol::Request>()));
  }
}

// Says why, before unwinding gets to touch a device that may have faulted.
[[noreturn]] void Die() {
  try {
    if (const std::exception_ptr thrown = std::current_exception()) std::rethrow_exception(thrown);
  } catch (const std::exception& error) {
    // PyTorch adds advice and a stack trace after the first line.
    const std::string what = error.what();
    Send(protocol::kFatalKey, what.substr(0, what.find('\n')));
  }
  std::_Exit(EXIT_FAILURE);
}

}  // namespace
}  // namespace lora::profiler::worker

int main(int argc, char** argv) {
  namespace profiler = lora::profiler;
  const bool on_cpu = argc == 2 && std::string(argv[1]) == "--cpu";
  std::FILE* channel = fdopen(profiler::protocol::kChannel, "r");
  if (channel == nullptr || (argc > 1 && !on_cpu)) {
    std::fputs("usage: lora_worker [--cpu]; mcts_cli starts it, and talks on descriptor 3\n",
               stderr);
    return EXIT_FAILURE;
  }
  std::set_terminate(profiler::worker::Die);
  profiler::worker::Serve(channel, on_cpu);
  std::_Exit(EXIT_SUCCESS);  // CUPTI may still call back while statics are being destroyed.
}
