target_sources(tenslet_objects PRIVATE bucket.cpp data_parallel.cpp group.cpp init.cpp sharding.cpp)
