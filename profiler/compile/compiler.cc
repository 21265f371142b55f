#include "profiler/compile/compiler.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "ir/status.h"
#include "ir/target.h"
#include "profiler/compile/disk_room.h"
#include "profiler/compile/process.h"

namespace lora::profiler {
namespace {

namespace fs = std::filesystem;

constexpr char kSource[] = "candidate.cu";
constexpr char kEmptyKernel[] = "__global__ void empty() {}\n";

absl::StatusOr<fs::path> FindNvcc() {
  std::vector<fs::path> places;
  if (const char* home = std::getenv("CUDA_HOME")) places.push_back(fs::path(home) / "bin/nvcc");
  if (const char* path = std::getenv("PATH")) {
    for (const absl::string_view folder : absl::StrSplit(path, ':', absl::SkipEmpty())) {
      places.push_back(fs::path(std::string(folder)) / "nvcc");
    }
  }
  places.emplace_back(LORA_NVCC);
  for (const fs::path& place : places) {
    if (access(place.c_str(), X_OK) == 0) return fs::absolute(place);
  }
  return absl::NotFoundError("cannot find nvcc: set CUDA_HOME to the CUDA toolkit's folder");
}

// What stands in `text` between `before` and the next `after`; empty without `before`.
std::string Between(const std::string& text, const std::string& before, char after) {
  size_t start = text.find(before);
  if (start == std::string::npos) return "";
  start += before.size();
  return text.substr(start, text.find(after, start) - start);
}

// Reads what `ptxas -v` prints for each kernel:
//
//   ptxas info    : Function properties for _Z4mainPf
//       24 bytes stack frame, 20 bytes spill stores, 20 bytes spill loads
//   ptxas info    : Used 255 registers, used 1 barriers
std::vector<KernelRecord> ParseResources(const std::string& output) {
  std::vector<KernelRecord> kernels;
  KernelRecord kernel;
  const std::vector<std::string> lines = absl::StrSplit(output, '\n');
  for (const std::string& line : lines) {
    if (std::string name = Between(line, "Function properties for ", '\n'); !name.empty()) {
      kernel = {.name = std::move(name)};
    } else if (absl::StrContains(line, "bytes stack frame")) {
      kernel.local_bytes = std::atoi(line.c_str());
    } else if (const std::string used = Between(line, ": Used ", ' '); !used.empty()) {
      kernel.registers = std::atoi(used.c_str());
      kernels.push_back(kernel);
    }
  }
  return kernels;
}

// The first line that complains, or else the last.
std::string Complaint(const std::string& output) {
  const std::vector<std::string> lines = absl::StrSplit(output, '\n', absl::SkipWhitespace());
  for (const std::string& line : lines) {
    if (absl::StrContains(line, "error") || absl::StrContains(line, "fatal")) return line;
  }
  return lines.empty() ? "no output" : lines.back();
}

}  // namespace

const KernelRecord* FindKernel(std::span<const KernelRecord> compiled, const std::string& name) {
  for (const KernelRecord& kernel : compiled) {
    // Mangling puts the length of each part before it.
    for (size_t at = 0; (at = kernel.name.find(name, at + 1)) != std::string::npos;) {
      if (absl::ascii_isdigit(kernel.name[at - 1])) return &kernel;
    }
  }
  return nullptr;
}

absl::StatusOr<std::unique_ptr<Compiler>> Compiler::Create(const WorkFolder& folder,
                                                           const CompilerOptions& options) {
  LORA_ASSIGN_OR_RETURN(const fs::path nvcc, FindNvcc());
  LORA_RETURN_IF_ERROR(CheckRoom(folder.path()));
  LORA_ASSIGN_OR_RETURN(const auto process, Process::Start({.arguments = {nvcc, "--version"},
                                                            .folder = folder.path()}));
  const absl::StatusOr<Exit> exit = process->Wait(absl::Now() + absl::Minutes(1));
  const std::string version = Between(process->Output(), ", V", '\n');
  if (!exit.ok() || !exit->success || version.empty()) {
    return absl::UnavailableError(
        absl::StrCat("`", nvcc.string(), " --version` failed: ", Complaint(process->Output())));
  }
  std::unique_ptr<Compiler> compiler(new Compiler(folder, options, nvcc));
  compiler->version_ = "nvcc " + version;
  return compiler;
}

absl::StatusOr<Compiled> Compiler::Compile(const std::string& text, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const bool nobody_building = built_.wait(lock, stop, [&] {
    const auto entry = cache_.find(text);
    return entry == cache_.end() || entry->second.has_value();
  });
  if (!nobody_building) return absl::CancelledError("abandoned");
  if (const std::optional<Compiled>& known = cache_[text]) return *known;
  const int build = ++builds_;

  lock.unlock();
  absl::StatusOr<Compiled> compiled =
      Build(text, absl::StrCat("candidate-", build), options_.timeout, stop);
  if (compiled.ok() && compiled->failure) {
    const absl::Status works = CheckToolkit(absl::StrCat("control-", build), stop);
    if (!works.ok()) compiled = works;
  }
  lock.lock();

  if (compiled.ok()) {
    cache_[text] = *compiled;
  } else {
    cache_.erase(text);
  }
  built_.notify_all();
  return compiled;
}

absl::Status Compiler::CheckToolkit(const std::string& subfolder,
                                    const std::stop_token& stop) const {
  LORA_ASSIGN_OR_RETURN(const Compiled control,
                        Build(kEmptyKernel, subfolder, absl::Minutes(1), stop));
  if (!control.failure) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(nvcc_.string(),
                                             " cannot compile even an empty kernel for sm_",
                                             options_.arch, ": ", control.failure->detail));
}

absl::StatusOr<Compiled> Compiler::Build(const std::string& text, const std::string& subfolder,
                                         absl::Duration timeout,
                                         const std::stop_token& stop) const {
  LORA_ASSIGN_OR_RETURN(const fs::path folder, folder_.Subfolder(subfolder));
  if (!(std::ofstream(folder / kSource) << text << std::flush)) {
    return absl::UnavailableError(
        absl::StrCat("cannot write ", (folder / kSource).string(), ": ", std::strerror(errno)));
  }
  const std::string binary = options_.loadable ? "candidate.so" : "candidate.cubin";
  LORA_ASSIGN_OR_RETURN(
      const auto nvcc,
      Process::Start({.arguments = Arguments(binary), .folder = folder, .background = true}));
  const absl::StatusOr<Exit> exit = nvcc->Wait(absl::Now() + timeout, stop);
  if (absl::IsDeadlineExceeded(exit.status())) {
    return Compiled{Result{Verdict::kTimeout, "nvcc took over " + absl::FormatDuration(timeout)}};
  }
  LORA_RETURN_IF_ERROR(exit.status());
  LORA_RETURN_IF_ERROR(CheckRoom(folder, nvcc->Output()));
  if (!exit->success) return Compiled{Result{Verdict::kCompileError, Complaint(nvcc->Output())}};
  return Compiled{.binary = folder / binary, .kernels = ParseResources(nvcc->Output())};
}

std::vector<std::string> Compiler::Arguments(const std::string& binary) const {
  const std::string arch = absl::StrCat(options_.arch, options_.arch == ir::kHopper ? "a" : "");
  std::vector<std::string> arguments = {
      nvcc_,        kSource,
      "-o",         binary,
      "-std=c++17", "-O3",
      "-Xptxas=-v", absl::StrCat("-gencode=arch=compute_", arch, ",code=sm_", arch)};
  if (options_.loadable) {
    // The dynamic loader gives a shared cudart's name to the copy that the worker has loaded.
    // Without unique symbols, candidates share nothing. There is nothing for a device
    // link to do, and it takes a tenth of the time.
    arguments.insert(arguments.end(), {"-shared", "-cudart=shared", "--no-device-link",
                                       "-Xcompiler=-fPIC,-fno-gnu-unique"});
  } else {
    arguments.emplace_back("-cubin");
  }
  return arguments;
}

}  // namespace lora::profiler
