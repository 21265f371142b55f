// Any file is refused readably, or is a journal whose entries survive being written again.

#include <cstddef>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>

#include "mcts/store/journal.h"
#include "test/fuzz/expect.h"
#include "test/mcts/support.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using lora::test::Expect;
  static const lora::test::TemporaryFolder folder;
  // Emptying a file, unlike removing it, makes ext4 wait for the disk.
  std::filesystem::remove(folder / "journal.jsonl");
  std::ofstream(folder / "journal.jsonl") << std::string(data, data + size);

  std::ostringstream warnings;
  const auto all = lora::mcts::ReadJournal(folder.path(), warnings);
  const auto last = lora::mcts::ReadLastRun(folder.path(), warnings);
  const auto unfinished = lora::mcts::ReadUnfinishedRun(folder.path(), "c", warnings);
  for (const auto* entries : {&all, &last, &unfinished}) {
    lora::test::ExpectReadable(entries->status());
    Expect(!all.ok() || (entries->ok() && (*entries)->size() <= all->size()),
           "a run is part of its journal", entries->status().ToString());
  }
  if (!all.ok()) return 0;
  for (const lora::mcts::JournalEntry& entry : *all) {
    const std::string line = ToJournalLine(entry);
    const auto again = lora::mcts::ParseJournalLine(line).value_or(std::nullopt);
    Expect(again && ToJournalLine(*again) == line, "an entry survives writing", line);
  }
  return 0;
}
