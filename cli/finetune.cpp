#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <ctime>
#include <functional>
#include <memory>
#include <utility>

#include <tenslet/files.hpp>
#include <tenslet/models/tokenizer.hpp>
#include <tenslet/models/trainer.hpp>

#include "loss_chart.hpp"
#include "model_source.hpp"
#include "run_folder.hpp"
#include "status_line.hpp"
#include "terminal.hpp"
#include "texts.hpp"

namespace tenslet::cli {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using models::Trainer;

struct Arguments {
  ModelSource source;
  std::string data;
  std::string out;
  models::TrainerOptions training{.length = 0};
  std::int64_t seed = 0;
  std::int64_t save_every = 200;
  bool resume = false;
  bool overwrite = false;
};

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
  explicit Progress(const models::TrainerOptions& options) : options_(options) {}

  void add_step(std::int64_t step, float loss, std::chrono::duration<double> took) {
    // The first step compiles, so it counts only until there is a second.
    if (++timed_ == 2) seconds_ = 0;
    seconds_ += took.count();
    const auto interval = std::chrono::milliseconds(line_.is_terminal() ? 100 : 5000);
    if (timed_ > 1 && step < options_.steps && Clock::now() - last_shown_ < interval) return;
    last_shown_ = Clock::now();

    const auto left =
        static_cast<std::int64_t>(step_seconds() * static_cast<double>(options_.steps - step));
    line_.show(fmt::format(
        "step {} of {}  loss {:.4f}  {:.0f} tokens a second  {}:{:02}:{:02} left", step,
        options_.steps, loss, tokens_per_second(), left / 3600, left / 60 % 60, left % 60));
  }

  void say(const std::string& text) {
    line_.keep();
    line_.show(text);
    line_.keep();
  }

  double tokens_per_second() const {
    return timed_ == 0 ? 0 : static_cast<double>(options_.batch * options_.length) / step_seconds();
  }

 private:
  double step_seconds() const {
    return seconds_ / static_cast<double>(std::max<std::int64_t>(timed_ - 1, 1));
  }

  const models::TrainerOptions& options_;
  StatusLine line_;
  std::int64_t timed_ = 0;
  double seconds_ = 0;
  Clock::time_point last_shown_;
};

void check_arguments(const Arguments& arguments) {
  arguments.source.require("finetune", "distilbert/distilgpt2");
  if (arguments.data.empty() || arguments.out.empty() || arguments.training.steps < 1) {
    throw UsageError("finetune needs --data FILE, --out FOLDER, and --steps of at least 1");
  }
  if (arguments.resume && arguments.overwrite)
    throw UsageError("--resume and --overwrite exclude each other");
  if (arguments.save_every < 1) throw UsageError("--save-every must be at least 1");
  std::error_code ignored;
  if (fs::equivalent(arguments.source.model, arguments.out, ignored)) {
    throw UsageError("--out is the folder of --model, which would be lost. Name another");
  }
}

/// bfloat16 where tensor cores multiply it.
DType default_dtype(Device device) {
  return device.kind() == DeviceKind::cuda && describe(device).architecture != "sm_75" ? bfloat16
                                                                                       : float32;
}

/// The model, its checkpoint and its chart are always of one step.
void write_run(const fs::path& folder, const Trainer& trainer, const Files& companions) {
  trainer.save(folder / RunFolder::checkpoint_name);
  write_file(folder / RunFolder::chart_name, loss_chart(trainer));
  const NamedTensors weights = trainer.files().weights.at(RunFolder::weights_name);
  models::ModelFiles{companions, {{RunFolder::weights_name, weights}}}.save(folder);
}

/// Returns whether all the steps were taken. Either way, it has saved the last one.
bool train(Trainer& trainer, const Arguments& arguments, Progress& progress,
           const std::function<void()>& save_run) {
  const auto taken = [&] { return std::ssize(trainer.losses()); };
  const auto evaluate = [&] {
    progress.say(fmt::format("held-out loss {:.4f} at step {}", trainer.evaluate(), taken()));
  };
  if (taken() == 0) evaluate();
  catch_stop_signals();
  while (taken() < arguments.training.steps) {
    const Clock::time_point start = Clock::now();
    const float loss = trainer.step();
    progress.add_step(taken(), loss, Clock::now() - start);
    if (taken() == arguments.training.steps) break;

    const bool is_due = taken() % arguments.save_every == 0;
    if (is_due) evaluate();
    const bool stops = stop_signal != 0;
    if (is_due || stops) save_run();
    if (stops) return false;
  }
  evaluate();
  save_run();
  return true;
}

void report(const Trainer& trainer, const Arguments& arguments, const Progress& progress,
            bool json) {
  const float before = trainer.evaluations().front().loss;
  const float after = trainer.evaluations().back().loss;
  if (json) {
    fmt::print(
        R"({{"losses": [{}], "held_out_before": {}, "held_out_after": {}, "tokens_per_second": {:.0f}}})"
        "\n",
        fmt::join(trainer.losses(), ", "), before, after, progress.tokens_per_second());
    return;
  }
  fmt::print(
      "Held-out loss went from {:.4f} to {:.4f} in {}.\nWrote the model, its checkpoint and "
      "loss.svg to {}\n",
      before, after, count_of(std::ssize(trainer.losses()), "step"), printable(arguments.out));
}

int run(Arguments arguments, const SharedOptions& shared) {
  check_arguments(arguments);
  const Device device = shared.device();
  const DType dtype = shared.dtype(default_dtype(device));
  const std::string text = text_from_file(arguments.data);
  using enum RunFolder::Intent;
  const RunFolder folder(arguments.out, arguments.resume      ? resume
                                        : arguments.overwrite ? overwrite
                                                              : start);

  std::vector<std::int32_t> tokens;
  std::shared_ptr<models::CausalLM> model;
  arguments.source.read([&](const models::Checkpoint& checkpoint) {
    models::task_of(checkpoint, models::Task::generate);
    tokens = models::Tokenizer::load(checkpoint).encode(text, {.add_special_tokens = false});
    model = models::CausalLM::load(checkpoint, float32, device);
  });
  const Files companions = companions_of(*model);
  folder.check_room_for(companions);

  models::TrainerOptions& options = arguments.training;
  options.dtype = dtype;
  options.seed = static_cast<std::uint64_t>(arguments.seed);
  if (options.length == 0)
    options.length = std::min(models::TrainerOptions{}.length, model->spec().positions);
  Progress progress(options);
  progress.say(fmt::format("Training on {}, in {} on {}", count_of(std::ssize(tokens), "token"),
                           to_string(dtype), to_string(device)));
  Trainer trainer(*model, std::move(tokens), options);
  if (arguments.resume && fs::exists(folder.checkpoint())) {
    trainer.resume(folder.checkpoint());
    if (std::ssize(trainer.losses()) > options.steps) {
      throw UsageError(fmt::format("--steps counts the whole run, which has taken {} already",
                                   trainer.losses().size()));
    }
    progress.say(fmt::format("Resuming after step {}", trainer.losses().size()));
  } else if (arguments.resume) {
    progress.say("There is no checkpoint yet, so the run starts afresh");
  }

  const auto save_run = [&] {
    folder.publish([&](const fs::path& staging) { write_run(staging, trainer, companions); });
  };
  if (!train(trainer, arguments, progress, save_run)) {
    progress.say(fmt::format("Stopped after step {}. Run the same command with --resume to go on",
                             trainer.losses().size()));
    return 128 + stop_signal;
  }
  report(trainer, arguments, progress, shared.json);
  return exit_success;
}

constexpr const char* epilog = R"(Example:
  tenslet finetune -m distilbert/distilgpt2 --data book.txt --out tuned --steps 200

The end of the text is held out, and never trained on. The folder receives a float32 model that
transformers and `tenslet generate` open, checkpoint.safetensors and loss.svg. Ctrl-C saves all three.
The default --dtype is bf16 on CUDA, with float32 masters, and f32 elsewhere.)";

}  // namespace

Command finetune_command() {
  const auto arguments = std::make_shared<Arguments>();
  models::TrainerOptions& training = arguments->training;
  return {
      .name = "finetune",
      .summary = "Train a GPT-2 model further on a text file",
      .epilog = epilog,
      .options = arguments->source.options({
          {"--data", "FILE", "A UTF-8 text file, or - for standard input (required)",
           &arguments->data},
          {"-o,--out", "FOLDER", "Where the model and its checkpoint go (required)",
           &arguments->out},
          {"--steps", "N", "How many steps the whole run takes (required)", &training.steps},
          {"--batch", "N", "Sequences in a step (default: 4)", &training.batch},
          {"--length", "N", "Tokens in a sequence (default: 128)", &training.length},
          {"--lr", "RATE", "AdamW's highest learning rate (default: 5e-5)", &training.lr},
          {"--weight-decay", "RATE", "Of matrices (default: 0.01)", &training.weight_decay},
          {"--max-grad-norm", "NORM", "Gradients are clipped to it (default: 1)",
           &training.max_grad_norm},
          {"--seed", "N", "Of the data's order and of dropout (default: 0)", &arguments->seed},
          {"--save-every", "N", "Steps between checkpoints (default: 200)", &arguments->save_every},
          {"--resume", "", "Go on from the checkpoint in --out", &arguments->resume},
          {"--overwrite", "", "Replace the run in --out, when this one first saves",
           &arguments->overwrite},
      }),
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
  };
}

}  // namespace tenslet::cli
