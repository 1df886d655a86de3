#!/usr/bin/env bash
# Builds a kernel and initramfs with the real vivid driver and two versions of v4l2loopback, from Debian's packages.
# The packages are only unpacked, and no module is loaded into this machine. Usage: build-guest.sh FOLDER
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
guest=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

dependency() { apt-cache depends "$1" | awk -v wanted="$2" '$1 ~ /Depends:/ && $2 ~ wanted && !seen++ { print $2 }'; }
image=$(dependency linux-image-amd64 '^linux-image')
release=${image#linux-image-}
headers=linux-headers-$release
common=$(dependency "$headers" 'common$')
apt-get download -qq -o APT::Sandbox::User=root \
    "$image" "$headers" "$common" "$(dependency "$headers" '^linux-kbuild')" busybox-static v4l2loopback-dkms
# Debian 13's v4l2loopback, from the same mirror, through a package list of its own.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | awk '!seen++')
mkdir -p lists/partial
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" > trixie.list
trixie=(-qq -o APT::Sandbox::User=root -o "Dir::Etc::SourceList=$work/trixie.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache")
apt-get "${trixie[@]}" update
apt-get "${trixie[@]}" download v4l2loopback-dkms/trixie
for package in ./*.deb; do dpkg-deb -x "$package" root; done

# The headers' Makefile is one include, by an absolute path.
echo "include $work/root/usr/src/$common/Makefile" > "root/usr/src/$headers/Makefile"
mkdir -p initramfs/{bin,modules}
for loopback in "$work"/root/usr/src/v4l2loopback-*; do
    make -s -C "root/usr/src/$headers" M="$loopback" CONFIG_DEBUG_INFO_BTF_MODULES= modules
    cp "$loopback/v4l2loopback.ko" "initramfs/$(basename "$loopback").ko"
done

cp "$(find root -type f -name busybox -path '*bin/*')" initramfs/bin/
cp "$here/init" initramfs/
depmod -b root "$release"
modprobe -d root -S "$release" --show-depends -a virtio_pci 9pnet_virtio 9p vivid |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
    while read -r module; do
        cp "$module" initramfs/modules/
        basename "$module" >> initramfs/modules/order
    done
(cd initramfs && find . | cpio --quiet -o -H newc) > "$guest/initramfs"
cp "root/boot/vmlinuz-$release" "$guest/kernel"
