// A checkpoint's text files, as any editor may have saved them. Every failure is a FileError.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace tenslet::models {

/// The most bytes in a configuration or vocabulary file.
inline constexpr std::int64_t max_text_file_bytes = 100'000'000;

/// The whole file, which must be UTF-8, less any byte-order mark.
std::string read_text_file(const std::filesystem::path& path);

/// Gives each line of such a file, without the blanks at its end, and its number from one.
void for_each_line(const std::filesystem::path& path,
                   const std::function<void(std::string_view, std::int32_t)>& visit);

}  // namespace tenslet::models
