// The C++ forms of walking and copying a tree, and of the layers that Python's tests compare.
#include "ops/support.hpp"

namespace tenslet {
namespace {

using Names = std::vector<std::string>;

template <class Member>
Names names_of(const nn::Named<Member>& members) {
  Names names;
  for (const auto& [name, member] : members) names.push_back(name);
  return names;
}

class ModuleTree : public testing::Test {
 protected:
  ModuleTree() { set_default_device(Device(DeviceKind::cpu)); }
  ~ModuleTree() override { set_default_device(previous_); }

 private:
  Device previous_ = default_device();
};

struct Tied : nn::Module {
  nn::Child<nn::Embedding> words = add_child("text.words", nn::Embedding({.count = 5, .width = 4}));
  nn::Child<nn::Sequential> head = add_child(
      "head", nn::Sequential(nn::LeakyReLU(0.5), nn::Linear::from(words->weight()), nn::Dropout()));

  Tensor operator()(const Tensor& ids) const { return head(words(ids)); }
  Tied rebuild() const { return {}; }
};

TEST_F(ModuleTree, IsListedFromTheRootAndAppliedFromTheLeaves) {
  Tied model;
  EXPECT_EQ(names_of(model.named_modules()),
            (Names{"", "text.words", "head", "head.0", "head.1", "head.2"}));
  EXPECT_EQ(names_of(model.named_parameters()), Names{"text.words.weight"});
  EXPECT_EQ(&model.get_submodule("text.words"), model.words.get_if());
  EXPECT_THROW(model.get_submodule("head.3"), ArgumentError);
  std::vector<nn::Module*> seen;
  model.apply([&](nn::Module& module) { seen.push_back(&module); });
  EXPECT_EQ(seen.size(), 6U);
  EXPECT_EQ(seen.back(), &model);
}

TEST_F(ModuleTree, ADeepCopyIsTiedWithinItselfAlone) {
  Tied model;
  model.eval();
  const Tied copy = nn::deepcopy(model);
  const Floats before = floats(model(arange(3)));
  EXPECT_EQ(floats(copy(arange(3))), before);
  ASSERT_EQ(copy.parameters().size(), 1U);
  const NoGradScope no_grad;
  copy.words->weight() *= 2;
  EXPECT_EQ(floats(copy(arange(3)) / 4), before);
  EXPECT_EQ(floats(model(arange(3))), before);
}

TEST_F(ModuleTree, ATypeWhoseCopyWouldBeWrongIsRefused) {
  struct Unknown : nn::Module {
    nn::Parameter weight = parameter("weight");
  };
  struct Raw : nn::Module {
    Tensor weight = add_parameter("weight", ones({2}));
    Raw rebuild() const { return {}; }
  };
  EXPECT_THROW(nn::deepcopy(nn::Sequential(Unknown())), UnsupportedError);
  EXPECT_THROW(nn::deepcopy(Raw()), UnsupportedError);
}

TEST_F(ModuleTree, ALossKeepsItsWeightAsABuffer) {
  nn::NLLLoss loss({.reduction = Reduction::sum, .weight = tensor(Floats{1, 2})});
  loss.load_state_dict({{"weight", tensor(Floats{3, 5})}});
  EXPECT_EQ(nn::deepcopy(loss)(-ones({2, 2}), arange(2)).item(), 8);
  EXPECT_EQ(nn::L1Loss()(ones({2}), full({2}, 4)).item(), 3);
}

TEST_F(ModuleTree, AnLstmContinuesFromItsState) {
  const nn::LSTM lstm({.input_size = 3, .hidden_size = 4, .num_layers = 2});
  const Tensor x = randn({5, 2, 3});
  const auto [first, state] = lstm(x.slice(0, 0, 2));
  EXPECT_TRUE(is_close(concat({first, lstm(x.slice(0, 2), state).output}), lstm(x).output, 1e-6F));
  EXPECT_THROW(lstm(x, nn::LSTMState{.h = state.h}), ArgumentError);
  EXPECT_THROW(nn::GRU({.input_size = 3, .hidden_size = 4, .proj_size = 2}), ArgumentError);
}

}  // namespace
}  // namespace tenslet
