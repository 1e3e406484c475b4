gpulane_program(control_loop SOURCES control_loop.cc LINKS gpulane CUDA::cublas CUDA::cudart_static)
