// A clock that moves only when told to, and a folder that lasts for one test.

#ifndef TEST_MCTS_SUPPORT_H_
#define TEST_MCTS_SUPPORT_H_

#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>

#include "mcts/search/forest.h"

namespace lora::test {

struct FakeClock {
  operator mcts::Clock() const {  // NOLINT(google-explicit-constructor)
    return [this] { return now; };
  }

  absl::Duration now;
};

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = std::filesystem::temp_directory_path() / "lora-mcts-test-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace lora::test

#endif  // TEST_MCTS_SUPPORT_H_
