gpulane_program(control_loop SOURCES control_loop.cc LINKS gpulane CUDA::cublas CUDA::cudart_static)

gpulane_program(resident_loop LINKS gpulane)
gpulane_runtime_source(resident_loop resident_loop.cu)
