// Reading a JSON object one member at a time. A tree of the whole would take 20 to 40 times the
// memory of its text.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "io/file.hpp"

namespace tenslet::io {

/// The most members in the object or in one of its sections, and so the most tensors in a
/// checkpoint.
inline constexpr std::int64_t max_members = 1'000'000;
/// The most values in one member. A tensor's entry has at most 16.
inline constexpr std::int64_t max_member_values = 100'000;

struct Member {
  /// Empty for a member of the object itself.
  const std::string& section;
  const std::string& key;
  const nlohmann::json& value;
};

/// Gives each member of the object in those bytes of the file. An object under a key that is among
/// `sections` is given as empty, and its own members follow. Throws FileError if the text is not a
/// valid object, repeats a key, or is past a limit.
void for_each_member(const InputFile& file, std::int64_t offset, std::int64_t bytes,
                     const std::vector<std::string>& sections,
                     const std::function<void(const Member&)>& visit);

}  // namespace tenslet::io
