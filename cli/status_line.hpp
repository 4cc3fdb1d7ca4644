#pragma once

#include <string_view>

namespace tenslet::cli {

/// A line of progress on standard error. A terminal's is drawn over, and elsewhere each has a line
/// of its own. Progress that cannot be shown is no reason to stop, so a failed write is ignored.
class StatusLine {
 public:
  StatusLine();
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine() { keep(); }

  bool is_terminal() const { return is_terminal_; }

  /// The text must fit in 80 columns: a line that wrapped could not be drawn over.
  void show(std::string_view text);

  // Either leaves the cursor at the start of an empty line.
  void keep();
  void erase();

 private:
  bool is_terminal_;
  bool is_open_ = false;
};

}  // namespace tenslet::cli
