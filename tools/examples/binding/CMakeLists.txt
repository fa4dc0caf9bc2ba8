cmake_minimum_required(VERSION 3.16)
project(digits CXX)

find_package(Keyway 1 REQUIRED)
add_executable(digits digits.cpp)
target_link_libraries(digits Keyway::keyway)
