// Loans to another library, whose stream is played by one of Tenslet's own.

#include "cuda/card.hpp"

namespace tenslet {
namespace {

using Loan = CardTest;

TEST_F(Loan, HoldsTheBorrowersStreamButNotTheHost) {
  const Stream theirs;
  finish();
  const Tensor x = ones({64});
  const SharedView loan = lend(x, native_handle(theirs));
  EXPECT_TRUE(fake_cuda::take_activity().kernels.empty());
  theirs.synchronize();
  EXPECT_EQ(fake_cuda::take_activity().kernels.size(), 1);
}

TEST_F(Loan, OnceEndedPutsLaterUseAfterEveryStream) {
  const Stream theirs;
  const Tensor x = ones({64});
  SharedView loan = lend(x);
  {
    const StreamScope scope(theirs);
    ones({64});
  }
  EXPECT_EQ(finish().kernels.size(), 1);
  loan.owner.reset();
  EXPECT_EQ(fake_cuda::take_activity().waits, 0);
  x.to_vector<float>();
  EXPECT_EQ(finish().kernels.size(), 1);
}

}  // namespace
}  // namespace tenslet
