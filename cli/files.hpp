// The files that a command is given. Every failure is a FileError that starts with the file's name.
#pragma once

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

namespace tenslet::cli {

/// Leaves standard input open.
struct CloseFile {
  void operator()(std::FILE* file) const;
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// "NAME: cannot ACTION it: REASON".
[[noreturn]] void fail_to(std::string_view action, const std::filesystem::path& name,
                          std::error_code error = {errno, std::generic_category()});

File open_to_read(const std::string& path);

/// ".jpg" for "A.JPG".
std::string lowercase_extension(const std::filesystem::path& path);

/// Finds now what would otherwise show only after all the work.
void check_writable(const std::filesystem::path& path);

}  // namespace tenslet::cli
