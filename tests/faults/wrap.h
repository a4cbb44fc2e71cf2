#pragma once

/* The linker's --wrap leads each call of `name` from another file to faulty_name. */
#define WRAP(name) \
	__typeof__(name) real_##name __asm__("__real_" #name), \
		faulty_##name __asm__("__wrap_" #name)
