#include "profiler/mpi/messages.h"

#include <functional>
#include <type_traits>

#include "emitter/module.h"
#include "ir/status.h"
#include "ir/text/parse.h"
#include "profiler/wire.h"

namespace lora::ir {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Target, arch, sms, max_threads_per_sm, shared_bytes_per_block,
                                   shared_bytes_per_sm, specific)

}  // namespace lora::ir

namespace lora::profiler {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Platform, gpu, toolchain, timer, notice, target)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Workload, mode, d, counters_from)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finished, ticket, result)

namespace ranks {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Introduction, host, cores, visible_devices)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gpus, uuids, why_none)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Assignment, gpus, why_no_gpu, cores, jobs, seed, target, problem)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Opened, platform, capacity)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trial, ticket, program, fingerprint, workload)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failure, cause)

namespace {

using nlohmann::json;

template <size_t kIndex = 0>
absl::StatusOr<Message> Unpack(size_t index, const json& body) {
  if constexpr (kIndex == std::variant_size_v<Message>) {
    return Invalid("a message is of an unknown kind; ", kSameBuildCure);
  } else {
    if (index != kIndex) return Unpack<kIndex + 1>(index, body);
    std::variant_alternative_t<kIndex, Message> payload;
    if constexpr (!std::is_empty_v<decltype(payload)>) body.get_to(payload);
    return Message(std::move(payload));
  }
}

}  // namespace

// As CBOR, which unlike JSON's text keeps NaNs, and whatever bytes a compiler printed.
std::string Encode(const Message& message) {
  json body;
  std::visit(
      [&]<typename Payload>(const Payload& payload) {
        if constexpr (!std::is_empty_v<Payload>) body = payload;
      },
      message);
  std::string bytes;
  json::to_cbor(json::array({message.index(), std::move(body)}), bytes);
  return bytes;
}

absl::StatusOr<Message> Decode(const std::string& bytes) {
  try {
    const json message = json::from_cbor(bytes);
    return Unpack(message.at(0).get<size_t>(), message.at(1));
  } catch (const json::exception& error) {
    return Invalid("a message cannot be read (", error.what(), "); ", kSameBuildCure);
  }
}

uint64_t Fingerprint(const std::string& lowered) {
  const absl::StatusOr<ir::Program> program = ir::Parse(lowered);
  return std::hash<std::string>()(program.ok() ? emitter::EmitCandidate(*program).value_or("")
                                               : "");
}

}  // namespace ranks
}  // namespace lora::profiler
