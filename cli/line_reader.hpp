#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "files.hpp"

namespace tenslet::cli {

struct Line {
  /// Without its end. It lasts until the reader's next call.
  std::string_view text;
  /// Counting from one.
  std::int64_t number = 0;
  bool is_blank = false;
};

/// The lines of a UTF-8 file, or of standard input for "-", as they come. They end as they do on
/// any system. Throws a FileError if the file is in UTF-16, or if all its lines are blank.
class LineReader {
 public:
  using Clock = std::chrono::steady_clock;

  /// Of a line that has more than `max_bytes`, only a part is read, which still has more.
  explicit LineReader(const std::string& path,
                      std::size_t max_bytes = std::numeric_limits<std::size_t>::max());

  /// Whether `read` would not wait, now or by the deadline.
  bool is_ready(Clock::time_point deadline = {});
  /// Nothing at the end. Throws Interrupted if Ctrl-C has been caught while it waited.
  std::optional<Line> read();

  /// For messages.
  const std::string& name() const { return name_; }
  /// Throws a FileError that advises UTF-8.
  [[noreturn]] void fail_at(std::int64_t line, std::string_view fault) const;
  /// The part of the file that lines have been read from, if it has a size.
  std::optional<double> share_read() const;

 private:
  /// Moves `scanned_` to the end of the next line, and says whether that line can be given.
  bool has_line();
  /// Reads more, if any comes within that time. A negative one is no limit.
  bool fill(int milliseconds);

  std::string name_;
  File file_;
  std::size_t max_bytes_;
  std::int64_t size_ = 0;
  std::int64_t bytes_read_ = 0;

  std::string buffer_;
  /// Where the next line starts in it, and how far that is known to go on.
  std::size_t start_ = 0;
  std::size_t scanned_ = 0;
  std::int64_t lines_ = 0;
  bool is_after_return_ = false;
  /// Whether what comes is the rest of a line that was too long.
  bool is_skipping_ = false;
  bool has_text_ = false;
  bool has_ended_ = false;
};

}  // namespace tenslet::cli
