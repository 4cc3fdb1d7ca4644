target_sources(tenslet_objects PRIVATE plan.cpp)
