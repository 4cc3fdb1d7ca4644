target_sources(tenslet_objects PRIVATE
  for_each_builder.cpp gradients.cpp loss_scaler.cpp optimizer.cpp parameters.cpp remainders.cpp
  rules.cpp schedules.cpp state_dict.cpp step.cpp)
