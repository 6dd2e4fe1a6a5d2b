"""Node actions beyond plain functions. They use the kernel as any action could."""
