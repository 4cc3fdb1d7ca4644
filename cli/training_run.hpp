// Taking a Trainer through its steps: progress, checkpoints, signals and the final report.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include <tenslet/models/trainer.hpp>

#include "run_folder.hpp"

namespace tenslet::cli {

/// Every rank has one and makes the same calls, but only the first prints and writes.
class TrainingRun {
 public:
  struct Options {
    std::filesystem::path out;
    RunFolder::Intent intent = RunFolder::Intent::start;
    std::int64_t save_every = 200;
    bool json = false;
  };

  /// Takes the folder, and throws as RunFolder does.
  TrainingRun(Options options, const distributed::Group& group);

  /// A line on standard error.
  void say(const std::string& text) const;

  /// Resumes, if that is the intent, and returns the exit code. `companions` are saved beside the
  /// weights. The speed is shown in tokens if `counts_tokens`, and otherwise in examples.
  int train(models::Trainer& trainer, const Files& companions, bool counts_tokens) const;

 private:
  void resume(models::Trainer& trainer) const;
  void save(const models::Trainer& trainer, const Files& companions) const;
  void report(const models::Trainer& trainer, const Files& companions, const std::string& unit,
              double speed) const;
  /// The largest that any rank gives.
  int agreed(int value) const;

  Options options_;
  distributed::Group group_;
  std::optional<RunFolder> folder_;
};

}  // namespace tenslet::cli
