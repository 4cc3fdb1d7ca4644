#include "training_run.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <ctime>
#include <utility>

#include <tenslet/files.hpp>
#include <tenslet/models/adapter.hpp>

#include "command.hpp"
#include "loss_chart.hpp"
#include "status_line.hpp"
#include "terminal.hpp"

namespace tenslet::cli {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using models::Trainer;

std::atomic<int> stop_signal = 0;
std::atomic<std::time_t> stop_time = 0;

/// The first signal ends the run after a checkpoint. Another ends it at once, unless it came with
/// the first, as when a process and its group are both signalled.
void on_stop_signal(int number) {
  const std::time_t now = std::time(nullptr);
  if (stop_signal == 0) {
    stop_time = now;
    stop_signal = number;
  } else if (now > stop_time + 1) {
    _exit(128 + number);
  }
}

void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = on_stop_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // Under nohup, a hang-up is meant to be ignored.
    struct sigaction previous {};
    sigaction(number, nullptr, &previous);
    if (number != SIGHUP || previous.sa_handler != SIG_IGN) sigaction(number, &action, nullptr);
  }
  // Ctrl-C also ends a `tee` that reads the progress, which must not cost the checkpoint.
  std::signal(SIGPIPE, SIG_IGN);
}

/// Shows steps on standard error: in place on a terminal, and a line every few seconds elsewhere.
class Progress {
 public:
  Progress(std::int64_t steps, std::int64_t units_in_step, std::string unit)
      : steps_(steps), units_in_step_(units_in_step), unit_(std::move(unit)) {}

  void add_step(std::int64_t step, float loss, std::chrono::duration<double> took) {
    // The first step compiles, so it counts only until there is a second.
    if (++timed_ == 2) seconds_ = 0;
    seconds_ += took.count();
    const auto interval = std::chrono::milliseconds(line_.is_terminal() ? 100 : 5000);
    if (timed_ > 1 && step < steps_ && Clock::now() - last_shown_ < interval) return;
    last_shown_ = Clock::now();

    const auto left =
        static_cast<std::int64_t>(step_seconds() * static_cast<double>(steps_ - step));
    line_.show(fmt::format("step {} of {}  loss {:.4f}  {:.0f} {} a second  {}:{:02}:{:02} left",
                           step, steps_, loss, speed(), unit_, left / 3600, left / 60 % 60,
                           left % 60));
  }

  void end_line() { line_.keep(); }

  double speed() const {
    return timed_ == 0 ? 0 : static_cast<double>(units_in_step_) / step_seconds();
  }

 private:
  double step_seconds() const {
    return seconds_ / static_cast<double>(std::max<std::int64_t>(timed_ - 1, 1));
  }

  std::int64_t steps_;
  std::int64_t units_in_step_;
  std::string unit_;
  StatusLine line_;
  std::int64_t timed_ = 0;
  double seconds_ = 0;
  Clock::time_point last_shown_;
};

std::int64_t steps_taken(const Trainer& trainer) { return std::ssize(trainer.losses()); }

}  // namespace

TrainingRun::TrainingRun(Options options, const distributed::Group& group)
    : options_(std::move(options)), group_(group) {
  if (group.rank() == 0) folder_.emplace(options_.out, options_.intent);
}

void TrainingRun::say(const std::string& text) const {
  if (!folder_) return;
  StatusLine line;
  line.show(text);
  line.keep();
}

int TrainingRun::agreed(int value) const {
  return group_.all_reduce(full({}, value, int32, "cpu"), distributed::ReduceOp::max).item<int>();
}

void TrainingRun::resume(Trainer& trainer) const {
  if (agreed(folder_ && fs::exists(folder_->checkpoint()) ? 1 : 0) == 0) {
    return say("There is no checkpoint yet, so the run starts afresh");
  }
  trainer.resume(options_.out / RunFolder::checkpoint_name);
  if (steps_taken(trainer) > trainer.options().steps) {
    throw UsageError(
        fmt::format("--steps and --epochs count the whole run, which has taken {} already",
                    steps_taken(trainer)));
  }
  say(fmt::format("Resuming after step {}", steps_taken(trainer)));
}

/// The model, its checkpoint and its chart are always of one step.
void TrainingRun::save(const Trainer& trainer, const Files& companions) const {
  if (folder_) {
    folder_->publish([&](const fs::path& staging) {
      trainer.save(staging / RunFolder::checkpoint_name);
      write_file(staging / RunFolder::chart_name, loss_chart(trainer));
      // Those in folders of their own belong to sentence-transformers' modules.
      models::ModelFiles files = trainer.files();
      std::erase_if(files.weights,
                    [](const auto& file) { return file.first.find('/') != std::string::npos; });
      models::ModelFiles{companions, files.weights}.save(staging);
    });
  } else {
    // The first rank gathers the optimizer's state in these.
    trainer.save({});
    trainer.files();
  }
  group_.barrier();
}

int TrainingRun::train(Trainer& trainer, const Files& companions, bool counts_tokens) const {
  const models::TrainerOptions& settings = trainer.options();
  if (folder_) folder_->check_room_for(companions);
  if (options_.intent == RunFolder::Intent::resume) resume(trainer);
  trainer.fit_memory();
  say(fmt::format("{} of {}, {} at a time{}{}", count_of(settings.steps, "step"),
                  count_of(settings.batch, "row"), settings.micro_batch.value(),
                  group_.size() > 1 ? fmt::format(" on each of {} ranks", group_.size()) : "",
                  settings.checkpoint_activations ? ", with activation checkpointing" : ""));
  if (settings.batch < group_.size())
    say("Some ranks have no row. A larger --batch would use them");
  const bool holds_out = trainer.held_out_rows() > 0;
  if (!holds_out) say("There are too few examples to hold any out");

  const std::string unit = counts_tokens ? "tokens" : "examples";
  Progress progress(settings.steps, settings.batch * (counts_tokens ? settings.length : 1), unit);
  const auto evaluate = [&] {
    const float loss = trainer.evaluate();
    progress.end_line();
    say(fmt::format("{} loss {:.4f} at step {}", holds_out ? "held-out" : "training", loss,
                    steps_taken(trainer)));
  };
  if (steps_taken(trainer) == 0) evaluate();
  catch_stop_signals();
  while (steps_taken(trainer) < settings.steps) {
    const Clock::time_point start = Clock::now();
    const float loss = trainer.step();
    if (folder_) progress.add_step(steps_taken(trainer), loss, Clock::now() - start);
    if (steps_taken(trainer) == settings.steps) break;

    const bool is_due = steps_taken(trainer) % options_.save_every == 0;
    if (is_due) evaluate();
    const int signal = agreed(stop_signal);
    if (is_due || signal != 0) save(trainer, companions);
    if (signal == 0) continue;
    progress.end_line();
    say(fmt::format("Stopped after step {}. Run the same command with --resume to go on",
                    steps_taken(trainer)));
    return 128 + signal;
  }
  evaluate();
  save(trainer, companions);
  if (folder_) report(trainer, companions, unit, progress.speed());
  return exit_success;
}

void TrainingRun::report(const Trainer& trainer, const Files& companions, const std::string& unit,
                         double speed) const {
  const float before = trainer.evaluations().front().loss;
  const float after = trainer.evaluations().back().loss;
  const bool holds_out = trainer.held_out_rows() > 0;
  if (options_.json) {
    fmt::print(
        R"({{"losses": [{0}], "{1}_before": {2}, "{1}_after": {3}, "{4}_per_second": {5:.0f}}})"
        "\n",
        fmt::join(trainer.losses(), ", "), holds_out ? "held_out" : "training", before, after, unit,
        speed);
    return;
  }
  fmt::print(
      "{} loss went from {:.4f} to {:.4f} in {}.\nWrote the {}, its checkpoint and loss.svg to "
      "{}\n",
      holds_out ? "Held-out" : "Training", before, after, count_of(steps_taken(trainer), "step"),
      companions.contains(models::adapter_config_file) ? "adapter" : "model",
      printable(options_.out.string()));
}

}  // namespace tenslet::cli
