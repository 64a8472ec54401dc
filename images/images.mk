# `make images`. docs/reference/deployment.md explains the settings.
ENGINE ?= $(notdir $(firstword $(foreach one,docker podman buildah,$(shell command -v $(one))) docker))
TARGET ?= full
CUDA ?= 13
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
REVISION := $(shell git rev-parse HEAD 2>/dev/null)

CUDA_RELEASE_12 := 12.9.1
CUDA_RELEASE_13 := 13.0.2
TORCH_INDEX_12 := https://download.pytorch.org/whl/cu129
TORCH_INDEX_none := https://download.pytorch.org/whl/cpu
TORCH_INDEX ?= $(TORCH_INDEX_$(CUDA))
cuda_release = $(CUDA_RELEASE_$(CUDA))

BASE ?= docker.io/library/debian:12.13-slim
AGENT_BASE ?= $(if $(filter core,$(TARGET)),$(BASE),nvcr.io/nvidia/cuda:$(cuda_release)-base-ubuntu24.04)

name = $(if $(REGISTRY),$(REGISTRY:/=)/)seatrial-$(1):$(VERSION)
name_flag = --tag
ifndef BUILD
  ifeq ($(ENGINE),docker)
    BUILD = docker buildx build $(if $(PUSH),--push,--load)
  else
    BUILD = $(ENGINE) build --layers
    # These two keep an image for several platforms as a manifest, and push in a step of its own.
    name_flag = $(if $(PLATFORMS),--manifest,--tag)
    forget = $(if $(PLATFORMS),-$(ENGINE) manifest rm $(1))
    push = $(if $(PUSH),$(ENGINE) $(if $(PLATFORMS),manifest push --all,push) $(1) docker://$(1))
  endif
endif

define image
$(call forget,$(call name,$(1)))
$(strip $(BUILD) $(BUILD_FLAGS) $(if $(PLATFORMS),--platform $(PLATFORMS)) \
	$(if $(PIP_CONF),--secret id=pip$(comma)src=$(PIP_CONF)) \
	--file images/$(1).Dockerfile $(name_flag) $(call name,$(1)) \
	--build-arg VERSION=$(VERSION) --build-arg REVISION=$(REVISION) $(2) .)
$(call push,$(call name,$(1)))
endef
comma := ,

.PHONY: images aggregator-image agent-image image-settings

images: aggregator-image agent-image

aggregator-image: image-settings
	$(call image,aggregator,--build-arg BASE=$(BASE))

agent-image: image-settings
	$(call image,agent,--target $(TARGET) --build-arg BASE=$(AGENT_BASE) \
		$(if $(cuda_release),--build-arg CUDA_RELEASE=$(cuda_release)) \
		--build-arg TORCH_INDEX=$(TORCH_INDEX) --build-arg TORCH_CUDA=$(or $(basename $(cuda_release)),None))

image-settings:
	$(if $(filter docker podman buildah,$(ENGINE)),,$(error ENGINE must be docker, podman or buildah))
	$(if $(filter full core,$(TARGET)),,$(error TARGET must be full or core))
	$(if $(filter 12 13 none,$(CUDA)),,$(error CUDA must be 12 or 13, or none with TARGET=core))
	$(if $(filter none-full,$(CUDA)-$(TARGET)),$(error CUDA=none needs TARGET=core))
	$(if $(PUSH),$(if $(REGISTRY),,$(error PUSH needs REGISTRY)))
