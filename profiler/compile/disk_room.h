// Tells a full disk from a candidate's own failure. A compiler that runs out of room may blame the
// source, say nothing, or leave half a file and succeed.

#ifndef PROFILER_COMPILE_DISK_ROOM_H_
#define PROFILER_COMPILE_DISK_ROOM_H_

#include <filesystem>
#include <string>

#include "absl/status/status.h"

namespace lora::profiler {

// Fails with the system's cause unless `folder` can take several times what a compiler writes. Also
// fails if `output`, a compiler's, says that room ran out, since others may have freed some since.
absl::Status CheckRoom(const std::filesystem::path& folder, const std::string& output = "");

}  // namespace lora::profiler

#endif  // PROFILER_COMPILE_DISK_ROOM_H_
