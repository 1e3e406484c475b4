# A user's project, which knows only the installed gpulane.
cmake_minimum_required(VERSION 3.25)
project(user C)

find_package(gpulane 0.1 REQUIRED)
add_executable(user user.c)
target_link_libraries(user PRIVATE gpulane::gpulane)
