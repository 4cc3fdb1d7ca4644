// Memory runs out in a Trainer. The call that failed can be made again, the run then has the bits
// of one that was never disturbed, and a checkpoint is always whole.
#include <tenslet/models/llama.hpp>
#include <tenslet/models/trainer.hpp>

#include "embedding/shortage.hpp"
#include "io/scratch.hpp"

namespace tenslet::testing {
namespace {

class TrainerFaults : public ShortageTest {
 protected:
  /// Each step has two micro-batches, and the second step starts a new pass over the rows.
  static models::Trainer after_steps(int steps) {
    manual_seed(0);
    const models::Llama model({.vocabulary = 16,
                               .positions = 8,
                               .width = 16,
                               .layers = 1,
                               .heads = 1,
                               .hidden = 16,
                               .attention_dropout = 0.25});
    std::vector<std::int32_t> tokens(4 * 6 + 1);
    for (int at = 0; at < std::ssize(tokens); ++at) tokens[at] = at * at % 13;
    models::Trainer trainer(model, tokens,
                            {.steps = 9, .batch = 4, .length = 4, .lr = 0.01, .micro_batch = 2});
    for (int step = 0; step < steps; ++step) trainer.step();
    return trainer;
  }

  /// All its state.
  std::string checkpoint_of(const models::Trainer& trainer) const {
    trainer.save(folder / "now");
    return read_file(folder / "now");
  }

  void sweep_call(int steps, int points, const std::function<void(models::Trainer&)>& call) const {
    std::optional<std::string> expected;
    sweep(
        [&](const Attempt& attempt) {
          models::Trainer trainer = after_steps(steps);
          if (!attempt([&] { call(trainer); })) call(trainer);
          trainer.step();
          if (!expected) expected = checkpoint_of(trainer);
          EXPECT_TRUE(checkpoint_of(trainer) == expected);
        },
        points);
  }

  Scratch folder;
};
TEST_IN_EACH_SHORTAGE(TrainerFaults);

TEST_P(TrainerFaults, InTheFirstStep) { sweep_call(0, 10, &models::Trainer::step); }

TEST_P(TrainerFaults, InALaterStep) { sweep_call(4, 20, &models::Trainer::step); }

TEST_P(TrainerFaults, InAStepThatIsThenSaved) {
  const std::string before = checkpoint_of(after_steps(2));
  sweep(
      [&](const Attempt& attempt) {
        models::Trainer trainer = after_steps(2);
        EXPECT_TRUE(attempt([&] { trainer.step(); }) || checkpoint_of(trainer) == before);
      },
      10);
}

TEST_P(TrainerFaults, InAnEvaluation) { sweep_call(1, 5, &models::Trainer::evaluate); }

TEST_P(TrainerFaults, InResuming) {
  after_steps(2).save(folder / "saved");
  sweep_call(0, 10, [&](models::Trainer& trainer) { trainer.resume(folder / "saved"); });
}

TEST_P(TrainerFaults, InSaving) {
  const std::string older = checkpoint_of(after_steps(1));
  const models::Trainer trainer = after_steps(2);
  const std::string newer = checkpoint_of(trainer);
  sweep(
      [&](const Attempt& attempt) {
        const fs::path path = folder.write("run/checkpoint", older);
        const bool has_saved = attempt([&] { trainer.save(path); });
        const std::string found = read_file(path);
        EXPECT_TRUE(found == newer || (!has_saved && found == older));
        EXPECT_EQ(std::distance(fs::directory_iterator(folder / "run"), {}), 1);
      },
      30);
}

}  // namespace
}  // namespace tenslet::testing
