# Rates are per GPU and per direction, from NVIDIA's data sheets. Where one profile covers several
# memory sizes, memoryGBps is the slowest's.
apiVersion: seatrial.dev/v1alpha1
kind: HardwareProfiles
gpus:
  - name: v100-sxm2
    products: ["*V100-SXM2*"]
    pciIds: ["1db1", "1db5"]
    pcie: {generation: 3}
    nvlinks: 6
    memoryGBps: 900
    powerWatts: 300
    gpuFloors:
      - metric: avgTFLOPsPerGPU
        dtypes: [float16]
        value: 50
        source: &peak "derived: 40% of the data sheet's dense peak"

  - &a100
    name: a100-sxm-40gb
    products: ["*A100-SXM4-40GB"]
    pciIds: ["20b0"]
    pcie: {generation: 4}
    nvlinks: 12
    gpusPerBoard: 8
    nvlinkGBps: 300
    networkGBps: 25
    memoryGBps: 1555
    powerWatts: 400
    gpuFloors:
      - metric: avgTFLOPsPerGPU
        value: 203
        source: 80% of the 254 TFLOP/s published in Azure/AI-benchmarking-guide
  - <<: *a100
    name: a100-sxm-80gb
    products: ["*A100-SXM4-80GB"]
    pciIds: ["20b2"]
    memoryGBps: 2039
  - name: a100-pcie
    products: ["*A100*PCIe*"]
    pciIds: ["20f1", "20b5"]
    pcie: {generation: 4}
    memoryGBps: 1555
    powerWatts: 250
    gpuFloors:
      - metric: avgTFLOPsPerGPU
        value: 172
        source: 80% of the 258 TFLOP/s at 300 W published in stas00/ml-engineering, at 250 W

  - &h100
    name: h100-sxm
    products: ["*H100 80GB HBM3", "*H100*SXM*"]
    pciIds: ["2330"]
    pcie: {generation: 5}
    nvlinks: 18
    gpusPerBoard: 8
    nvlinkGBps: 450
    networkGBps: 50
    memoryGBps: 3350
    powerWatts: 700
    gpuFloors:
      - metric: avgTFLOPsPerGPU
        value: 475
        source: 60% of the 794 TFLOP/s at its best shape in a short run, published in stas00/ml-engineering
  - name: h100-pcie
    products: ["*H100 PCIe"]
    pciIds: ["2331"]
    pcie: {generation: 5}
    memoryGBps: 2000
    powerWatts: 350
    gpuFloors: [{metric: avgTFLOPsPerGPU, value: 302, source: *peak}]
  - name: h100-nvl
    products: ["*H100 NVL"]
    pciIds: ["2321"]
    pcie: {generation: 5}
    memoryGBps: 3900
    powerWatts: 400
    gpuFloors: [{metric: avgTFLOPsPerGPU, value: 334, source: *peak}]
  - <<: *h100
    name: h200-sxm
    products: ["NVIDIA H200", "NVIDIA H200*SXM*"]
    pciIds: ["2335"]
    memoryGBps: 4800
  - name: h200-nvl
    products: ["*H200 NVL"]
    pciIds: ["233b"]
    pcie: {generation: 5}
    memoryGBps: 4800
    powerWatts: 600
    gpuFloors:
      - metric: avgTFLOPsPerGPU
        value: 466
        source: 70% of the 665 TFLOP/s at its best shape published in stas00/ml-engineering

  - name: b200
    products: ["NVIDIA B200*"]
    pciIds: ["2901"]
    pcie: {generation: 5}
    nvlinks: 18
    gpusPerBoard: 8
    nvlinkGBps: 900
    networkGBps: 50
    memoryGBps: 8000
    powerWatts: 1000
    gpuFloors:
      - metric: avgTFLOPsPerGPU
        value: 995
        source: 70% of the 1,421 TFLOP/s at its best shape published in stas00/ml-engineering
  - name: b300
    products: ["NVIDIA B300*"]
    pciIds: ["3182"]
    pcie: {generation: 5}
    nvlinks: 18
    gpusPerBoard: 8
    nvlinkGBps: 900
    networkGBps: 100
    memoryGBps: 8000
    powerWatts: 1100
    gpuFloors:
      - metric: avgTFLOPsPerGPU
        value: 1063
        source: 70% of the 1,519 TFLOP/s at its best shape published in stas00/ml-engineering

  - &gb200
    name: gb200
    products: ["*GB200*"]
    pciIds: ["2941"]
    nvlinks: 18
    gpusPerBoard: 4
    nvlinkGBps: 900
    networkGBps: 50
    memoryGBps: 8000
    powerWatts: 1200
    gpuFloors:
      - metric: avgTFLOPsPerGPU
        value: 1090
        source: 60% of the 1,822 TFLOP/s at its best shape in a short run, published in stas00/ml-engineering
      # Its own CPU's memory gives four times this, but the tray's other CPU is further away.
      - metric: hostToDeviceGBps
        value: 48
        source: &grace the pass mark for a GB200 published in Azure/azurehpc-health-checks
      - {metric: deviceToHostGBps, value: 48, source: *grace}
  # Its NICs are twice as fast, but the one published figure over them is 200 GB/s a node.
  - <<: *gb200
    name: gb300
    products: ["*GB300*"]
    pciIds: ["31c2"]
    powerWatts: 1400

  - name: l40
    products: ["NVIDIA L40"]
    pciIds: ["26b5"]
    pcie: {generation: 4}
    memoryGBps: 864
    powerWatts: 300
    gpuFloors: [{metric: avgTFLOPsPerGPU, value: 72, source: *peak}]
  - name: l40s
    products: ["NVIDIA L40S"]
    pciIds: ["26b9"]
    pcie: {generation: 4}
    memoryGBps: 864
    powerWatts: 350
    gpuFloors: [{metric: avgTFLOPsPerGPU, value: 145, source: *peak}]
  - name: rtx-pro-6000
    products: ["*RTX PRO 6000*"]
    pciIds: ["2bb1", "2bb4", "2bb5"]
    pcie: {generation: 5}
    memoryGBps: 1597
    powerWatts: 600
    gpuFloors: [{metric: avgTFLOPsPerGPU, value: 200, source: *peak}]
