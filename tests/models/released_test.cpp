// What users stored with version 0.1 still opens, and means the same.
#include "models/released_models.hpp"
#include "models/tiny_model.hpp"

namespace tenslet::testing::released {
namespace {

fs::path file(const std::string& name) {
  return fs::path(TENSLET_RELEASED_FILES) / (name + ".safetensors");
}

template <class Model>
Model restored(Model model, const std::string& name) {
  SCOPED_TRACE(name);
  NamedTensors state = load(file(name), "cpu");
  const Tensor result = state.extract("result").mapped();
  model.load_state_dict(state);
  model.eval();
  EXPECT_LT(distance(result_of(model).template to_vector<float>(), result.to_vector<float>()),
            1e-5);
  EXPECT_EQ(order_of(model), load_metadata(file(name)).at("order"));
  return model;
}

TEST(Released, StateDictsKeepTheirNamesOrderAndMeaning) {
  restored(bert(), "bert");
  restored(gpt2(), "gpt2");
  restored(resnet(), "resnet");
  restored(whisper(), "whisper");
}

TEST(Released, ACheckpointResumesToTheSameLosses) {
  for (const DType dtype : {float32, float16}) {
    const std::string name(to_string(dtype));
    models::Trainer trainer(restored(gpt2(), "gpt2"), tokens(), training(dtype));
    trainer.resume(file("checkpoint_" + name));
    EXPECT_EQ(trainer.losses().size(), 2U);
    while (trainer.losses().size() < 6) trainer.step();
    // Another processor may sum in another order.
    EXPECT_LT(distance(trainer.losses(), load(file("losses"), "cpu").at(name).to_vector<float>()),
              dtype == float32 ? 1e-5 : 1e-3);
  }
}

template <class Model>
void expect_round_trip(const Model& model) {
  const Scratch folder;
  model.save(folder.path());
  const Model loaded = Model::load(models::Checkpoint(folder.path()), float32, "cpu");
  EXPECT_EQ(loaded.settings(), model.settings());
  EXPECT_LT(distance(result_of(loaded).template to_vector<float>(),
                     result_of(model).template to_vector<float>()),
            1e-5);
}

TEST(Released, EveryFamilySavesAFolderThatLoadsBack) {
  expect_round_trip(restored(bert(), "bert"));
  expect_round_trip(restored(gpt2(), "gpt2"));
  expect_round_trip(restored(resnet(), "resnet"));
  expect_round_trip(restored(whisper(), "whisper"));
}

}  // namespace
}  // namespace tenslet::testing::released
