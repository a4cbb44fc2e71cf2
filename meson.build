project('cordon', 'c',
  version: '0.1.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu17', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true'])

cc = meson.get_compiler('c')
sanitized = get_option('b_sanitize') != 'none'

common_args = ['-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64']
add_project_arguments(common_args, language: 'c', native: true)
add_project_arguments(
  common_args,
  '-DCORDON_VERSION="@0@"'.format(meson.project_version()),
  sanitized ? ['-fno-sanitize-recover=all'] : ['-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2'],
  cc.get_supported_arguments(
    '-fstack-protector-strong', '-fstack-clash-protection', '-fcf-protection',
    '-ffunction-sections', '-fdata-sections',
    '-Wshadow', '-Wformat=2', '-Wconversion', '-Wvla', '-Wmissing-prototypes',
    '-Wno-unused-parameter', '-Wno-missing-field-initializers'),
  language: 'c')
add_project_link_arguments('-Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections', language: 'c')

src = include_directories('src')
# Linked statically by default, because loading four libraries takes a twentieth of a start.
light = {'static': get_option('static_libraries')}
libraries = [
  dependency('yaml-0.1', kwargs: light), dependency('jansson', kwargs: light),
  dependency('libsodium', kwargs: light), dependency('libmd', kwargs: light),
  dependency('threads'),
  # Only their headers: they are loaded when a run needs them.
  dependency('libidn2').partial_dependency(compile_args: true),
  dependency('libpsl').partial_dependency(compile_args: true),
  dependency('libsystemd').partial_dependency(compile_args: true),
]

libevent = [dependency('libevent_core'), dependency('libevent_extra')]

subdir('src')

executable('cordon', 'src/cli/main.c', include_directories: src, link_with: [cli, core, common],
  dependencies: libraries)

executable('cordon-tools', 'src/programs/tools/main.c', include_directories: src,
  link_with: [tools, cli, core, common], dependencies: libraries)

image_libraries = [dependency('libarchive'), dependency('libcrypto')]
image = static_library('image', image_sources, include_directories: src,
  dependencies: [libraries, image_libraries], pic: true)
executable('cordon-image', 'src/programs/image/main.c', include_directories: src,
  link_with: [image, tools, cli, core, common], dependencies: [libraries, image_libraries])

executable('cordon-egress', 'src/programs/egress/main.c', include_directories: src,
  link_with: [egress, core, common], dependencies: libevent)

executable('cordon-nomad', 'src/programs/nomad/main.c', include_directories: src, link_with: common,
  dependencies: dependency('libcurl'))

executable('cordon-otlp', 'src/programs/otlp/main.c', include_directories: src,
  link_with: [core, common], dependencies: [libraries, dependency('libcurl')])

executable('cordon-attest', 'src/programs/attest/main.c', include_directories: src,
  link_with: [attest, core, common], dependencies: [libraries, dependency('libcrypto')])

broker_libraries = [libraries, libevent, dependency('libevent_openssl'), dependency('libcurl'),
  dependency('openssl')]
broker = executable('cordon-broker', broker_sources, include_directories: src,
  link_with: [broker_parsers, egress, core, common], dependencies: broker_libraries)

# Static, so that it runs on any root file system. The sanitizers' runtimes cannot be.
executable('cordon-init', link_whole: init, link_with: [jail, common],
  pie: sanitized, link_args: sanitized ? [] : ['-static-pie'])

executable('cordon-bridge', bridge_sources, include_directories: src,
  link_with: common, pie: sanitized, link_args: sanitized ? [] : ['-static-pie'])

# Static where its libraries are, since a start waits for it.
parser_is_static = get_option('static_libraries') and not sanitized
executable('cordon-parser', 'src/programs/parser/main.c', include_directories: src,
  link_with: [parsers, core, common], dependencies: libraries, pie: not parser_is_static,
  link_args: parser_is_static ? ['-static-pie'] : [])

subdir('tests/faults')
subdir('tests/fuzz')
subdir('tests/unit')
