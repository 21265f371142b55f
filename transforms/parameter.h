// A pass's arguments are the fields of a struct. A parameter says how a trace spells one of them.

#ifndef TRANSFORMS_PARAMETER_H_
#define TRANSFORMS_PARAMETER_H_

#include <algorithm>
#include <any>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace lora::transforms {

// A field that remembers whether it was given, so that a move prints as it was made. Stored traces
// rely on `kValue`, which therefore never changes.
template <auto kValue>
class Default {
 public:
  using Type = decltype(kValue);

  Default() = default;
  Default(Type value) : value_(value), given_(true) {}  // NOLINT(google-explicit-constructor)

  Type operator*() const { return value_; }
  bool given() const { return given_; }

 private:
  Type value_ = kValue;
  bool given_ = false;
};

// It codes a value as a number: itself, or the position of its word.
struct Parameter {
  std::string name;
  std::vector<std::string> words;  // None for a number.
  int greatest = 0;
  int fallback = 0;
  // `arguments` holds the pass's struct.
  std::function<std::optional<int>(const std::any& arguments)> given;
  std::function<void(std::any& arguments, int code)> give;

  std::string Spell(int code) const { return words.empty() ? absl::StrCat(code) : words[code]; }
};

template <typename Args, int kValue>
Parameter Number(const char* name, Default<kValue> Args::*field, int greatest = 1024) {
  return {.name = name,
          .greatest = greatest,
          .fallback = kValue,
          .given =
              [=](const std::any& arguments) {
                const auto& value = std::any_cast<const Args&>(arguments).*field;
                return value.given() ? std::optional(*value) : std::nullopt;
              },
          .give = [=](std::any& arguments,
                      int code) { std::any_cast<Args&>(arguments).*field = code; }};
}

template <typename Args, typename Field>
Parameter Word(const char* name, Field Args::*field,
               const std::vector<std::pair<std::string, typename Field::Type>>& meanings) {
  const auto code_of = [=](const Field& value) {
    const auto means_it = [&](const auto& meaning) { return meaning.second == *value; };
    return static_cast<int>(std::ranges::find_if(meanings, means_it) - meanings.begin());
  };
  Parameter parameter{.name = name, .fallback = code_of({})};
  for (const auto& meaning : meanings) parameter.words.push_back(meaning.first);
  parameter.given = [=](const std::any& arguments) {
    const Field& value = std::any_cast<const Args&>(arguments).*field;
    return value.given() ? std::optional(code_of(value)) : std::nullopt;
  };
  parameter.give = [=](std::any& arguments, int code) {
    std::any_cast<Args&>(arguments).*field = meanings[code].second;
  };
  return parameter;
}

}  // namespace lora::transforms

#endif  // TRANSFORMS_PARAMETER_H_
