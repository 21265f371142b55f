#include "mcts/report/plain_text.h"

#include <nlohmann/json.hpp>
#include <regex>

namespace lora::mcts {

std::string OneLine(const std::string& text, size_t width) {
  using nlohmann::json;
  const std::string valid =
      json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
  // The controls of ASCII and of Latin-1, and the two characters that XML, and so an SVG, forbids.
  static const std::regex unfit(R"([\x00-\x1f\x7f]|\xc2[\x80-\x9f]|\xef\xbf[\xbe\xbf])");
  std::string line = std::regex_replace(valid, unfit, " ");
  for (size_t i = 0; i < line.size(); ++i) {
    const bool starts_character = (line[i] & 0xc0) != 0x80;
    if (starts_character && width-- == 0) return line.substr(0, i) + "...";
  }
  return line;
}

}  // namespace lora::mcts
