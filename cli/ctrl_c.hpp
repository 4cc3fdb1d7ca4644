// Ctrl-C as an event that can be asked for, or waited for beside input.
#pragma once

namespace tenslet::cli {

/// From now on, Ctrl-C does not end the process. With `and_sigterm`, that signal counts as one too.
void catch_ctrl_c(bool and_sigterm = false);

/// Whether it has been pressed since it was last forgotten.
bool is_ctrl_c_pressed();
void forget_ctrl_c();

/// Is readable while `is_ctrl_c_pressed`, so a `poll` that starts after the signal still sees it.
int ctrl_c_descriptor();

/// Unwinds a command that caught Ctrl-C only to clean up. `main` then ends as the signal would
/// have.
struct Interrupted {};

inline void throw_if_ctrl_c_pressed() {
  if (is_ctrl_c_pressed()) throw Interrupted();
}

}  // namespace tenslet::cli
