target_sources(tenslet_objects PRIVATE
  allocator.cpp context.cpp device.cpp exchange.cpp execute.cpp fault_slot.cpp faults.cpp host.cpp
  kernel_cache.cpp overlap.cpp process.cpp profiler.cpp readback.cpp settings.cpp stopwatch.cpp
  storage.cpp stream.cpp stream_timeline.cpp)
target_sources(tenslet_objects PRIVATE derived.cpp library.cpp world.cpp)
